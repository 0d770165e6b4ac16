// Whole steps on each instruction set and number of threads. The contract suite ties the default ones to the
// float64 reference.
#include <cfenv>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "support/instruction_sets.hpp"

namespace {

using namespace trainer;

struct Recipe {
  bool gru;
  RecurrentOptions layer;
  int steps;
  int batch;
};

// Between them they cut the batch into slices, share units between threads, and have narrow and wide inputs.
const std::vector<Recipe> recipes{
    {false, {.input = 5, .hidden = 37, .layers = 2, .bidirectional = true, .dropout = 0.2F}, 9, 23},
    {false, {.input = 101, .hidden = 288}, 6, 5},
    {true, {.input = 3, .hidden = 270, .bidirectional = true}, 6, 5},
    {false, {.input = 20, .hidden = 350, .projection = 150}, 6, 5},
    {true, {.input = 2, .hidden = 16}, 5, 300},
    {false, {.input = 20, .hidden = 350, .projection = 150, .resets = "resets"}, 6, 5},
    {true, {.input = 3, .hidden = 270, .bidirectional = true, .resets = "resets", .recompute = true}, 12, 5}};

/// How far two steps move each parameter.
std::vector<float> train(const Recipe& recipe, int threads, const Optimizer& optimizer) {
  constexpr int symbols = 19;
  Model model(Context({.device = "cpu", .threads = threads}));
  model.add<Embedding>({.symbols = symbols, .width = recipe.layer.input, .deviation = 1});
  const Recurrent& layer =
      recipe.gru ? static_cast<Recurrent&>(model.add<Gru>(recipe.layer)) : model.add<Lstm>(recipe.layer);
  model.add<Linear>({.input = layer.output(), .output = symbols});
  const auto parameters = [&] {
    std::vector<float> all;
    for (const NamedTensor& named : model.parameters()) {
      all.insert(all.end(), named.tensor.data(), named.tensor.data() + named.tensor.size());
    }
    return all;
  };

  std::mt19937 random(2);
  const auto draw = [&](const Shape& shape, int limit) {
    Tensor tensor(shape, DType::int32);
    for (std::int32_t& value : tensor.values<std::int32_t>()) value = static_cast<int>(random() % limit);
    return tensor;
  };
  const std::vector<float> before = parameters();
  Trainer training(model, CrossEntropy{}, optimizer, {.clip = 1});
  for (int step = 0; step < 2; ++step) {
    const Tensor lengths = step == 0 ? Tensor() : draw({recipe.batch}, recipe.steps + 1);
    const Shape shape{recipe.steps, recipe.batch};
    Batch batch{{draw(shape, symbols), lengths}, {draw(shape, symbols), lengths}};
    if (!recipe.layer.resets.empty()) batch.set(recipe.layer.resets, {draw(shape, 2), lengths});
    training.step(batch);
  }
  std::vector<float> moves = parameters();
  for (std::size_t i = 0; i < moves.size(); ++i) moves[i] -= before[i];
  return moves;
}

double relative_error(const std::vector<float>& found, const std::vector<float>& expected) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    error += std::pow(double{found[i]} - expected[i], 2);
    norm += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(error / norm);
}

/// A Linear of ones, large enough for all threads, on inputs that all equal `value`.
std::vector<float> sums_of(float value) {
  Model model(Context({.device = "cpu", .threads = 3}));
  model.add<Linear>({.input = 256, .output = 256});
  for (const NamedTensor& named : model.parameters()) {
    std::fill_n(named.tensor.data(), named.tensor.size(), named.name == "0.weight" ? 1.0F : 0.0F);
  }
  const Tensor input({512, 1, 256});
  std::fill_n(input.data(), input.size(), value);
  const Tensor output = model.predict(Batch({input}));
  return {output.data(), output.data() + output.size()};
}

}  // namespace

TEST_CASE("every instruction set trains alike") {
  for (std::size_t index = 0; index < recipes.size(); ++index) {
    INFO("recipe " << index);
    // A large epsilon keeps Adam from magnifying the rounding of gradients near zero.
    const Optimizer optimizer =
        index == 0 ? Optimizer(AdamW{.rate = 1, .epsilon = 1}) : Sgd{.rate = 1, .momentum = 0.9};
    std::vector<float> best;
    test::for_each_instruction_set([&](const auto& kernels) {
      CHECK(Context({.device = "cpu", .threads = 3}).description() ==
            std::string("3 threads, ") + kernels.name);
      const std::vector<float> moves = train(recipes[index], 4, optimizer);
      if (best.empty()) best = moves;
      CHECK(relative_error(moves, best) < 1e-5);
    });
  }
}

TEST_CASE("the number of threads changes no bit") {
  for (std::size_t index = 0; index < recipes.size(); ++index) {
    const std::vector<float> alone = train(recipes[index], 1, Adam{});
    for (const int threads : {2, 7, 16}) {
      INFO("recipe " << index << " on " << threads << " threads");
      CHECK((train(recipes[index], threads, Adam{}) == alone));
    }
  }
}

#if defined(__x86_64__) || defined(__aarch64__)
TEST_CASE("all threads take denormal numbers for zero") {
  const float smallest_normal = std::numeric_limits<float>::min();
  CHECK((sums_of(smallest_normal / 2) == std::vector<float>(512 * 256, 0)));
  CHECK((sums_of(smallest_normal) == std::vector<float>(512 * 256, 256 * smallest_normal)));
}

TEST_CASE("the caller's floating-point mode neither matters nor changes") {
  const std::vector<float> usual = sums_of(0.1F);
  REQUIRE(std::fesetround(FE_UPWARD) == 0);
  const std::vector<float> found = sums_of(0.1F);
  volatile float one = 1;
  volatile float smallest_normal = std::numeric_limits<float>::min();
  volatile float rounded_up = one + smallest_normal;
  volatile float denormal = smallest_normal / 2;
  std::fesetround(FE_TONEAREST);
  CHECK((found == usual));
  CHECK((rounded_up > 1));
  CHECK((denormal > 0));
}
#endif

TEST_CASE("what only a GPU has is refused on the CPU") {
  CHECK_ERROR(Context({.device = "cpu", .engine = Engine::fused}), Unavailable,
              "the engine fused needs a GPU");
  CHECK_ERROR(Context({.device = "cpu", .precision = Precision::bf16}), Unavailable,
              "the precision bf16 needs a GPU");
  CHECK_ERROR(Context({.device = "cpu", .threads = 100000}), InvalidArgument, "threads must be at most");
  CHECK_NOTHROW(Context({.device = "cpu", .precision = Precision::fp32}));
}
