// Batches at and past what an engine can index. They take tens of GiB, or run in smaller parts where there is
// less.
#include <initializer_list>
#include <limits>
#include <string>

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

/// How one step changes the recurrent weights. Only the last few sequences have targets, so that doesn't
/// depend on how many come before them.
Array step_of(const Context& context, const reference::StackShape& stack, int steps, int batch) {
  Model model(context, {.seed = seed});
  model.add<Linear>({add_layer(model, {stack}).output(), 1});
  Tensor x({steps, batch, 1});
  Tensor y({steps, batch, 1});
  float* input = x.data();
  float* target = y.data();
  for (int t = 0; t < steps; ++t) {
    const Array values = reference::Random(t).uniform({2 * scored});
    for (int b = 0; b < batch; ++b) {
      *input++ = static_cast<float>(values.values[b % scored]);
      *target++ = b >= batch - scored ? static_cast<float>(values.values[scored + b % scored])
                                      : std::numeric_limits<float>::quiet_NaN();
    }
  }
  const Tensor weights = model.parameters()[1].tensor;
  const Array before = to_array(context.download(weights));
  Trainer(model, MeanSquaredError(), Sgd{.rate = 10}).step({{x}, {y}});
  Array change = to_array(context.download(weights));
  for (std::size_t i = 0; i < change.values.size(); ++i) change.values[i] -= before.values[i];
  return change;
}

void check_batches(Engine engine, Precision precision, int hidden, int steps,
                   std::initializer_list<int> batches) {
  const auto context = test::gpu_context({.engine = engine, .precision = precision});
  if (!context) return;
  Target target(*context);
  for (const bool gru : {false, true}) {
    const reference::StackShape stack{.gru = gru, .input = 1, .hidden = hidden};
    for (const int batch : batches) {
      target.attempt(detail::concat(gru ? "gru" : "lstm", " H", hidden, " B", batch), stack, [&] {
        const Array alone = step_of(*context, stack, steps, scored);
        target.expect(relative_error(alone, Array(alone.shape)) > 0, "the weights moved");
        target.expect_within("step", step_of(*context, stack, steps, batch), alone, 2e-3);
      });
    }
  }
  target.conclude();
}

}  // namespace

TEST_CASE("cuDNN is right at the bound of one call, and beyond it", "[gpu][cudnn][bounds]") {
  // One call; four calls in time; and two parts of the batch.
  check_batches(Engine::cudnn, Precision::fp16, 128, 32,
                {65'520, 132'000, 270'000});                         // its kernel for small layers
  check_batches(Engine::cudnn, Precision::fp16, 256, 8, {131'064});  // its standard algorithm
}

// A known fault of cuDNN 9.14, for which there is no way round yet. docs/architecture.md describes it.
TEST_CASE("cuDNN counts the last rows of a long sum", "[gpu][cudnn][bounds][!mayfail]") {
  check_batches(Engine::cudnn, Precision::fp16, 128, 32, {30'008, 65'528});
}

TEST_CASE("The fused engine counts the last rows of a long sum", "[gpu][fused][bounds]") {
  check_batches(Engine::fused, Precision::fp16, 128, 31, {30'008, 65'528});
}

TEST_CASE("The fused engine is right on more tiles than a grid's second dimension holds",
          "[gpu][fused][bounds]") {
  check_batches(Engine::fused, Precision::fp16, 64, 2, {2'200'000});
}
