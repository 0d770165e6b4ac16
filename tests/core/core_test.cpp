#include <algorithm>
#include <random>
#include <vector>

#include <trainer/batch.hpp>
#include <trainer/context.hpp>

#include "internal/graph_cache.hpp"
#include "internal/step_arena.hpp"
#include "support/test.hpp"

using namespace trainer;

TEST_CASE("tensors share their elements, and refuse wrong shapes and types") {
  const Tensor tensor({3, 2}, std::vector<float>{0, 1, 2, 3, 4, 5});
  const Tensor rows = tensor.slice(1, 2);
  rows.values()[0] = 9;
  CHECK(rows.shape() == Shape{2, 2});
  CHECK(tensor.reshaped({6}).values()[2] == 9);
  CHECK(!Tensor());

  CHECK_ERROR(Shape({2, -1}), InvalidArgument, "negative");
  CHECK_ERROR(Shape({1, 1, 1, 1, 1}), InvalidArgument, "at most 4");
  CHECK_ERROR(Shape({1LL << 40, 1LL << 40}), InvalidArgument, "too large");
  CHECK_ERROR(Tensor({2}, std::vector<float>{1}), InvalidArgument, "needs 2 values");
  CHECK_ERROR(Tensor::view<float>(nullptr, {2}), InvalidArgument, "null");
  CHECK_ERROR(tensor.slice(2, 2), InvalidArgument, "[3, 2]");
  CHECK_ERROR(tensor.reshaped({5}), InvalidArgument, "[5]");
  CHECK_ERROR(tensor.data<std::int32_t>(), InvalidArgument, "float32");
}

TEST_CASE("a batch takes one value per sequence as one step, and checks its fields against each other") {
  Batch batch({Tensor({5, 3, 2})}, {Tensor({3}, DType::int32)});
  CHECK(batch["target"].values.shape() == Shape{1, 3});
  CHECK_ERROR(batch.set("more", {Tensor({5, 4, 2})}), InvalidArgument, "4 sequences");
  CHECK_ERROR(batch.set("more", {Tensor({5, 3, 2}), Tensor({2}, DType::int32)}), InvalidArgument, "lengths");
  CHECK_ERROR(batch.set("more", {Tensor({0, 3, 2})}), InvalidArgument, "empty");
  CHECK_ERROR(batch["more"], InvalidArgument, "\"more\"");
}

TEST_CASE("a context names what is wrong with its options") {
  CHECK_ERROR(Context({.device = "gpu"}), InvalidArgument, "\"gpu\"");
  CHECK_ERROR(Context({.device = "cuda:-1"}), InvalidArgument, "cuda:N");
  CHECK_THROWS_AS(Context({.device = "cuda:99"}), Unavailable);
  CHECK_ERROR(Context({.device = "cpu", .threads = -2}), InvalidArgument, "-2");
  CHECK_ERROR(parse_precision("half"), InvalidArgument, "fp16");
  CHECK(parse_engine(to_string(Engine::fused)) == Engine::fused);
}

TEST_CASE("the log sink gets messages from its level up") {
  std::vector<std::string> heard;
  const Context context({.device = "cpu",
                         .log = [&](LogLevel, std::string_view message) { heard.emplace_back(message); },
                         .log_level = LogLevel::warning});
  context.log(LogLevel::info, "quiet");
  context.log(LogLevel::warning, "loud {}");
  CHECK(heard == std::vector<std::string>{"loud {}"});
}

TEST_CASE("a tensor outlives its context") {
  const Tensor tensor = Context({.device = "cpu"}).upload(Tensor({2}, std::vector<float>{1, 2}));
  CHECK(tensor.values()[1] == 2);
}

TEST_CASE("an arena's buffers never overlap, and a run fits exactly where its plan says") {
  const auto exercise = [](internal::StepArena& arena, unsigned seed) {
    std::mt19937 random(seed);
    std::vector<std::pair<std::shared_ptr<void>, std::size_t>> live;
    bool overlaps = false;
    for (int i = 0; i < 200; ++i) {
      if (!live.empty() && random() % 5 < 2) {
        live.erase(live.begin() + static_cast<std::ptrdiff_t>(random() % live.size()));
        continue;
      }
      const std::size_t bytes = 1 + random() % 3000;
      auto buffer = arena.take_bytes(bytes, Use::workspace);
      const auto first = reinterpret_cast<std::uintptr_t>(buffer.get());
      for (const auto& [other, size] : live) {
        const auto start = reinterpret_cast<std::uintptr_t>(other.get());
        overlaps = overlaps || (first < start + size && start < first + bytes);
      }
      live.emplace_back(std::move(buffer), bytes);
    }
    return !overlaps;
  };
  for (unsigned seed = 0; seed < 20; ++seed) {
    internal::StepArena planning;
    CHECK(exercise(planning, seed));
    const auto [usage, offsets] = planning.plan();
    std::vector<std::byte> block(4 * usage.extent);
    internal::StepArena exact(block.data(), usage.extent, offsets);
    CHECK(exercise(exact, seed));
    internal::StepArena too_small(block.data(), usage.live() - 1, offsets);
    CHECK_ERROR(exercise(too_small, seed), InvalidArgument, "plan");
    internal::StepArena of_other_work(block.data(), block.size(), offsets);
    CHECK(exercise(of_other_work, seed + 1));
  }
}

TEST_CASE("a plan leaves no gap where a small buffer dies before a large one is taken") {
  internal::StepArena arena;
  auto small = arena.take_bytes(256, Use::workspace);
  const auto lasting = arena.take_bytes(512, Use::workspace);
  small = nullptr;
  const auto large = arena.take_bytes(1024, Use::workspace);
  CHECK(arena.plan().usage.extent == 512 + 1024);
}

TEST_CASE("a full graph cache gives up only a graph that has long been idle") {
  struct Nothing final : internal::Graph {
    void launch() override {}
  };
  internal::GraphCache cache;
  std::vector<char> plans(1000);
  std::size_t held = 0;
  while (cache.make_room()) cache.insert(&plans.at(held++), std::make_unique<Nothing>());
  for (std::size_t run = 0; run < 20000; ++run) cache.find(&plans[1 + run % (held - 1)]);
  CHECK(cache.make_room());
  CHECK(cache.find(plans.data()) == nullptr);
  CHECK(cache.size() == held - 1);
}
