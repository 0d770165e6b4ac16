#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "internal/random.hpp"

// The arithmetic of an optimizer step, written once for both devices.
namespace trainer::internal {

/// What a loss gives for one row. Rows without a target hold zeros.
struct LossTerm {
  float loss;
  float count;    ///< How many targets `loss` is the sum over.
  float correct;  ///< How many of them the model got right, where that has a meaning.
};

struct LossTotals {
  double loss = 0;
  double count = 0;
  double correct = 0;
};

/// The running state of training. It lies in device memory, so that a step needs no round trip.
struct TrainingState {
  LossTotals step;    ///< Of the batch under way; gradients are sums, and the update divides by its count.
  LossTotals totals;  ///< Of all applied steps since the host last took them.
  std::int64_t updates = 0;
  std::int64_t skipped = 0;
  std::int32_t skipped_in_a_row = 0;
  std::int32_t updates_at_this_scale = 0;
  float loss_scale = 1;
  float gradient_norm = 0;  ///< Of the last step's mean gradient, before clipping.
};

struct UpdateRule {
  enum class Kind : std::int32_t { sgd, adam, adamw };

  Kind kind;
  float beta1;  ///< SGD's momentum.
  float beta2;
  float epsilon;
  float weight_decay;
  float clip;  ///< The largest global norm; 0 for none.
  bool scales_loss;
};

/// One step's decisions, the same for every parameter.
struct UpdatePlan {
  bool applies;
  float gradient_factor;  ///< Undoes the sum and the loss scale, and clips.
  float rate;
  float step_size;        ///< Adam: the rate over the first moment's bias correction.
  float root_correction;  ///< Adam: one over the root of the second moment's.
};

#ifdef __CUDACC__
#define TRAINER_HOST_DEVICE __host__ __device__
#else
#define TRAINER_HOST_DEVICE
#endif

/// Closes a step, given the sum of squares of its gradients. A non-finite one skips the update.
TRAINER_HOST_DEVICE inline UpdatePlan plan_update(const UpdateRule& rule, double sum_of_squares, float rate,
                                                  TrainingState& state) {
  constexpr int updates_before_doubling = 500;
  constexpr float smallest_scale = 1.0F / 65536;
  constexpr float largest_scale = 65536;

  const LossTotals step = state.step;
  state.step = {};
  if (step.count == 0) return {};
  const double unscale = 1 / (step.count * state.loss_scale);
  const double norm = std::sqrt(sum_of_squares) * unscale;
  state.gradient_norm = static_cast<float>(norm);
  if (!(norm + std::fabs(step.loss) < 1e300)) {
    ++state.skipped;
    ++state.skipped_in_a_row;
    state.updates_at_this_scale = 0;
    if (rule.scales_loss && state.loss_scale > smallest_scale) state.loss_scale /= 2;
    return {};
  }
  state.totals = {state.totals.loss + step.loss, state.totals.count + step.count,
                  state.totals.correct + step.correct};
  state.skipped_in_a_row = 0;
  if (rule.scales_loss && ++state.updates_at_this_scale == updates_before_doubling) {
    state.updates_at_this_scale = 0;
    if (state.loss_scale < largest_scale) state.loss_scale *= 2;
  }
  const auto updates = static_cast<double>(++state.updates);
  const double clipping = rule.clip > 0 && norm + 1e-6 > rule.clip ? rule.clip / (norm + 1e-6) : 1;
  return {true, static_cast<float>(unscale * clipping), rate,
          static_cast<float>(rate / (1 - std::pow(double{rule.beta1}, updates))),
          static_cast<float>(1 / std::sqrt(1 - std::pow(double{rule.beta2}, updates)))};
}

/// Updates one parameter and its moments as PyTorch's optimizers do. SGD leaves `second` alone.
template <UpdateRule::Kind kind>
TRAINER_HOST_DEVICE inline void apply_update(const UpdateRule& rule, const UpdatePlan& plan, float gradient,
                                             float& value, float& first, float& second) {
  gradient *= plan.gradient_factor;
  if constexpr (kind == UpdateRule::Kind::adamw) {
    value *= 1 - plan.rate * rule.weight_decay;
  } else {
    gradient += rule.weight_decay * value;
  }
  if constexpr (kind == UpdateRule::Kind::sgd) {
    first = rule.beta1 * first + gradient;
    value -= plan.rate * first;
  } else {
    first += (1 - rule.beta1) * (gradient - first);
    second += (1 - rule.beta2) * (gradient * gradient - second);
    value -= plan.step_size * first / (std::sqrt(second) * plan.root_correction + rule.epsilon);
  }
}

/// Elements of the flat buffers; both numbers are multiples of 16.
struct Range {
  std::int64_t first;
  std::int64_t count;
};

struct Update {
  UpdateRule rule;
  std::span<const Range> trainable;  ///< In host memory.
  float* values;
  float* gradients;  ///< Left as zeros, whether or not the update applies.
  float* first_moments;
  float* second_moments;  ///< Null for SGD.
  const StepInputs* inputs;
  TrainingState* state;
};

}  // namespace trainer::internal
