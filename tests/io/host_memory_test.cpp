// Each call is made with the host's memory running out at its first allocation, then at its second, and so
// on.
#include <cstdlib>
#include <iterator>
#include <new>

#include <trainer/layers.hpp>
#include <trainer/model_file.hpp>
#include <trainer/recurrent.hpp>

#include "support/test.hpp"

using namespace trainer;

namespace {

thread_local long allocations_left = -1;  // negative for no limit

/// Calls `check` after each failure, until `work` succeeds. Memory stays out while the failure unwinds.
void fail_everywhere(const auto& work, const auto& check) {
  for (long allowed = 0;; ++allowed) {
    CAPTURE(allowed);
    bool failed = false;
    allocations_left = allowed;
    try {
      work();
    } catch (const std::bad_alloc&) {
      failed = true;
    }
    allocations_left = -1;
    if (!failed) return [&] { CHECK(allowed > 0); }();
    check();
  }
}

Model small_model(const Context& context, std::uint64_t seed) {
  Model model(context, {.seed = seed});
  model.add<Gru>({.input = 2, .hidden = 3}).set_name("a name too long to be kept inline");
  model.add<Linear>({3, 40});
  return model;
}

std::vector<float> weights_of(const Model& model) {
  std::vector<float> all;
  for (const auto& [name, tensor] : model.parameters())
    all.insert(all.end(), tensor.data(), tensor.data() + tensor.size());
  return all;
}

}  // namespace

void* operator new(std::size_t bytes) {
  void* block = allocations_left != 0 ? std::malloc(bytes) : nullptr;
  if (block == nullptr) throw std::bad_alloc();
  if (allocations_left > 0) --allocations_left;
  return block;
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return allocations_left != 0 ? std::malloc(bytes) : nullptr;
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

TEST_CASE("running out of host memory leaves files and weights whole") {
  const test::TemporaryFolder folder;
  const Context context({.device = "cpu", .threads = 1});
  const Model first = small_model(context, 1), second = small_model(context, 2);
  const std::vector<float> saved = weights_of(first), own = weights_of(second);
  const std::size_t blocks = context.allocator().statistics().blocks;

  const auto path = folder.write("model", "old");
  fail_everywhere([&] { save(first, path); },
                  [&] {
                    CHECK(test::read_file(path) == "old");
                    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
                  });
  fail_everywhere([&] { load(context, path); },
                  [&] { CHECK(context.allocator().statistics().blocks == blocks); });
  fail_everywhere([&] { load_weights(second, path); }, [&] { CHECK((weights_of(second) == own)); });
  CHECK((weights_of(second) == saved));
}

TEST_CASE("running out of host memory leaves a context and its allocator whole") {
  const ContextOptions options{
      .device = "cpu", .threads = 2, .caching = GENERATE(false, true), .log = [](auto, auto) {}};
  std::optional<Context> context;
  fail_everywhere([&] { context.emplace(options); }, [&] { CHECK(!context); });
  fail_everywhere(
      [&] {
        std::vector<Tensor> tensors;
        for (int i = 1; i <= 40; ++i) tensors.push_back(context->tensor({i * i * 10}));
        for (int i = 0; i < 40; i += 2) tensors[i] = {};
        context->trim();
      },
      [&] {
        context->trim();
        const AllocatorStatistics left = context->allocator().statistics();
        CHECK(left.blocks + left.in_use + left.reserved + left.invalid_frees == 0);
      });
}
