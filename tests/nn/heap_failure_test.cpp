// Each call is tried with its first allocation failing, then its second, and so on until it succeeds.
#include <cstdlib>
#include <new>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/streaming.hpp>

#include "nn/support.hpp"

using namespace trainer;
using namespace test;

namespace {

thread_local long allocations_left = -1;

/// `is_as_before` is asked after each failure.
void until_it_fits(const std::function<void()>& call, const std::function<bool()>& is_as_before) {
  for (long allowed = 0;; ++allowed) {
    allocations_left = allowed;
    try {
      call();
      allocations_left = -1;
      CHECK(allowed > 0);
      return;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    } catch (const OutOfMemory&) {     // NOLINT(bugprone-empty-catch)
    }
    allocations_left = -1;
    INFO("allocation " << allowed);
    REQUIRE(is_as_before());
  }
}

Model carrying_model(std::uint64_t seed = 0) {
  Model model(cpu(), {.seed = seed});
  model.add<Lstm>({.input = 1, .hidden = 2, .carried_sequences = 1});
  model.add<Residual>().add<LayerNorm>({2});
  return model;
}

}  // namespace

void* operator new(std::size_t bytes) {
  void* block = allocations_left-- == 0 ? nullptr : std::malloc(std::max<std::size_t>(bytes, 1));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(std::max<std::size_t>(bytes, 1));
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

TEST_CASE("a model is whole after the host runs out of memory while it is put together") {
  Model model(cpu());
  until_it_fits([&] { model.add<Lstm>({.input = 1, .hidden = 2, .carried_sequences = 1}); },
                [&] { return model.layers().children().empty(); });
  model.add<Residual>().add<LayerNorm>({2});
  until_it_fits([&] { static_cast<void>(model.parameters()); },
                [&] { return model.layers().children().size() == 2; });
  const Model expected = carrying_model();
  const Batch batch({noise({3, 1, 1}, 1)});
  CHECK(weights(model) == weights(expected));
  CHECK(near(model.predict(batch).values(), expected.predict(batch).values()));
}

TEST_CASE("a carried state stays where it is if the host runs out of memory") {
  const Batch batch({noise({3, 1, 1}, 1)});
  const std::function<void(const Model&)> calls[] = {[&](const Model& model) { model.predict(batch); },
                                                     [&](const Model& model) { model.predict_all(batch); },
                                                     [&](const Model& model) { model.warm_up(batch); }};
  for (const auto& call : calls) {
    const Model model = carrying_model();
    call(model);
    const auto states = [&] { return joined(model.context(), model.carried_states()); };
    const std::vector<float> before = states();
    until_it_fits([&] { call(model); }, [&] { return states() == before; });
    CHECK(states() != before);
  }
}

TEST_CASE("weights change as a whole or not at all if the host runs out of memory") {
  const TemporaryFolder folder;
  const Model model = carrying_model(), other = carrying_model(1);
  const auto path = folder.path() / "other";
  save(other, path);
  const std::vector<float> before = weights(model);
  const StreamingModel stream(model);
  until_it_fits([&] { load_weights(model, path); }, [&] { return weights(model) == before; });
  CHECK(weights(model) == weights(other));

  const auto answer = [&] {
    std::vector<float> output(2);
    StreamingPredictor(stream).run(std::vector{1.0F}, output);
    return output;
  };
  const std::vector<float> first = answer();
  until_it_fits([&] { stream.update(model); }, [&] { return answer() == first; });
  CHECK(answer() != first);
}
