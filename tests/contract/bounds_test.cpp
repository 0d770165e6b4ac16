// Batches at and past what an engine can index, and sums that cuBLASLt would cut short. Some take tens of
// GiB, or run in smaller parts where there is less.
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>
#include <trainer/training.hpp>

#include "contract/recurrent_cases.hpp"
#include "contract/target.hpp"
#include "support/contexts.hpp"

using namespace trainer;
using namespace contract;

namespace {

constexpr int scored = 8;
constexpr int scored_steps = 32;

/// How one step changes each parameter. Only the ends of the last few sequences have targets, so that doesn't
/// depend on how many come before them.
Arrays step_of(const Context& context, const reference::StackShape& stack, int steps, int batch) {
  Model model(context, {.seed = seed});
  model.add<Linear>({add_layer(model, {stack}).output(), 1});
  Tensor x({steps, batch, stack.input});
  Tensor y({steps, batch, 1});
  float* input = x.data();
  float* target = y.data();
  for (int t = 0; t < steps; ++t) {
    const Array values = reference::Random(t).uniform({scored, stack.input + 1});
    for (int b = 0; b < batch; ++b) {
      const int from_end = batch - 1 - b;
      const double* own = values.row(from_end % scored);
      for (int i = 0; i < stack.input; ++i) *input++ = static_cast<float>(own[i]);
      *target++ = from_end < scored && t >= steps - scored_steps ? static_cast<float>(own[stack.input])
                                                                 : std::numeric_limits<float>::quiet_NaN();
    }
  }
  const Tensors before = download(context, model.parameters());
  Trainer(model, MeanSquaredError(), Sgd{.rate = 10}).step({{x}, {y}});
  Arrays changes;
  for (const auto& [name, after] : download(context, model.parameters())) {
    const float* first = before.at(name).data();
    for (double& value : (changes[name] = to_array(after)).values) value -= *first++;
  }
  return changes;
}

struct Size {
  int input;
  int hidden;
  int steps;
  std::vector<int> batches;
};

void check_batches(Engine engine, const std::vector<Size>& sizes) {
  const auto context = test::gpu_context({.engine = engine, .precision = Precision::fp16});
  if (!context) return;
  Target target(*context);
  for (const Size& size : sizes) {
    for (const bool gru : {false, true}) {
      const reference::StackShape stack{.gru = gru, .input = size.input, .hidden = size.hidden};
      for (const int batch : size.batches) {
        const std::string name =
            detail::concat(gru ? "gru" : "lstm", " H", size.hidden, " T", size.steps, " B", batch);
        target.attempt(name, stack, [&] {
          const Arrays found = step_of(*context, stack, size.steps, batch);
          for (const auto& [parameter, alone] : step_of(*context, stack, size.steps, scored)) {
            target.expect(relative_error(alone, Array(alone.shape)) > 0, parameter + " moved");
            target.expect_within(parameter, get(found, parameter), alone, 2e-3);
          }
        });
      }
    }
  }
  target.conclude();
}

/// Each has a sum of a few rows more than a multiple of 64 times the splits that cuBLASLt gives it on Hopper.
void check_long_sums(Engine engine) {
  check_batches(engine, {{1, 128, 32, {30'008, 65'528}},
                         {1, 128, 31, {30'008}},
                         {8, 32, 2, {7'681, 15'361, 23'041}},
                         {8, 160, 2, {7'681, 15'361}},
                         {8, 32, 991, {31}},
                         {8, 32, 992, {31}}});
}

/// Sizes at which cuDNN gets more sequences, other calls or another precision than the batch has.
void awkward_sizes(Target& target) {
  static const std::vector<Case> cases = [] {
    std::vector<Case> made{make_case({{.input = 11'528, .hidden = 16}, 2, 4})};
    for (const auto& [steps, batch] : {std::pair{7, 439}, {439, 7}}) {
      std::vector<int> lengths(batch);
      for (int b = 0; b < batch; ++b) lengths[b] = (steps + 5 * b) % (steps + 1);
      const reference::StackShape tall{.input = 8, .hidden = 16, .layers = 2};
      const reference::StackShape deep{
          .gru = steps > batch, .input = 8, .hidden = 16, .layers = 2, .directions = 2};
      for (const RecurrentSpec& spec :
           std::vector<RecurrentSpec>{{tall, steps, batch, {}, true, true},
                                      {tall, steps, batch, lengths},
                                      {deep, steps, batch, {}, true, true},
                                      {deep, steps, batch, lengths, true, true, 0.3F},
                                      {.stack = deep,
                                       .steps = (steps + 1) / 2,
                                       .batch = batch,
                                       .final_state = true,
                                       .reset_every = 3}})
        made.push_back(make_case(spec));
    }
    return made;
  }();
  target.check(cases);
}

}  // namespace

TEST_CASE("cuDNN is right at the bound of one call, and beyond it", "[gpu][cudnn][bounds]") {
  // Its kernel for small layers in one call, four calls in time and two parts of the batch; then its standard
  // one.
  check_batches(Engine::cudnn, {{1, 128, 32, {65'528, 132'000, 270'000}}, {1, 256, 8, {131'064}}});
}

TEST_CASE("cuDNN counts the last rows of a long sum", "[gpu][cudnn][bounds]") {
  check_long_sums(Engine::cudnn);
}
TEST_CASE("The fused engine counts the last rows of a long sum", "[gpu][fused][bounds]") {
  check_long_sums(Engine::fused);
}

TEST_CASE("cuDNN has each feature right at sizes that it must avoid", "[gpu][cudnn][bounds]") {
  on_gpu(Engine::cudnn, awkward_sizes);
}
TEST_CASE("The fused engine is right at the sizes that cuDNN must avoid", "[gpu][fused][bounds]") {
  on_gpu(Engine::fused, awkward_sizes);
}

TEST_CASE("The fused engine is right on more tiles than a grid's second dimension holds",
          "[gpu][fused][bounds]") {
  check_batches(Engine::fused, {{1, 64, 2, {2'200'000}}});
}
