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

  LossTotals trial;  ///< Of the last trial step.
  /// Steps without a target since the totals were taken, and those of them that had a loss or gradient even
  /// so.
  std::int32_t uncounted = 0;
  std::int32_t miscounted = 0;
};

/// A step at this rate only notes its loss. Being a step, it needs no plan, graph or memory of its own.
inline constexpr float trial_rate = -1;

struct UpdateRule {
  enum class Kind : std::int32_t { sgd, adam, adamw };

  Kind kind;
  float beta1;  ///< SGD's momentum.
  float beta2;
  float epsilon;
  float weight_decay;
  float clip;  ///< The largest global norm; 0 for none.
  bool scales_loss;
  bool gradients_are_scaled = true;  ///< By the state's loss scale, which those of a Program never had.
};

/// One step's decisions, the same for every parameter.
struct UpdatePlan {
  bool applies;
  float gradient_factor;  ///< Undoes the sum and the loss scale, and clips.
  float rate;
  float step_size;        ///< Adam: the rate over the first moment's bias correction.
  float root_correction;  ///< Adam: one over the root of the second moment's.
  std::int64_t updates;   ///< With this one.
};

#ifdef __CUDACC__
#define TRAINER_HOST_DEVICE __host__ __device__
#else
#define TRAINER_HOST_DEVICE
#endif

/// The plan for parameters that sat out `missed` of the updates so far.
TRAINER_HOST_DEVICE inline UpdatePlan correct_bias(const UpdateRule& rule, UpdatePlan plan,
                                                   std::int64_t missed) {
  if (!plan.applies) return plan;
  const auto updates = static_cast<double>(plan.updates - missed);
  plan.step_size = static_cast<float>(plan.rate / (1 - std::pow(double{rule.beta1}, updates)));
  plan.root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(double{rule.beta2}, updates)));
  return plan;
}

/// Closes a step, given the sum of squares of its gradients. A non-finite one skips the update.
TRAINER_HOST_DEVICE inline UpdatePlan plan_update(const UpdateRule& rule, double sum_of_squares, float rate,
                                                  TrainingState& state) {
  constexpr int updates_before_doubling = 500;
  constexpr float smallest_scale = 1.0F / 65536;
  constexpr float largest_scale = 65536;

  const LossTotals step = state.step;
  state.step = {};
  if (rate == trial_rate) {
    state.trial = step;
    return {};
  }
  if (step.count == 0) {
    ++state.uncounted;
    state.miscounted += std::fabs(step.loss) > 0 || sum_of_squares > 0 ? 1 : 0;
    return {};
  }
  const double unscale = 1 / (step.count * (rule.gradients_are_scaled ? state.loss_scale : 1));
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
  const double clipping = rule.clip > 0 && norm + 1e-6 > rule.clip ? rule.clip / (norm + 1e-6) : 1;
  return correct_bias(rule, {true, static_cast<float>(unscale * clipping), rate, 0, 0, ++state.updates}, 0);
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

/// Parameters that are updated alike.
struct TrainedRange : Range {
  std::int64_t missed = 0;  ///< The updates that they sat out.
  /// For a matrix [rows, width] that is updated sparsely: [rows], not 0 where a row may have a gradient. The
  /// update leaves the other rows and their moments alone, and these marks as zeros.
  float* rows_in_use = nullptr;
  int rows = 0;
  int width = 0;
};

/// plan_update, then apply_update on the trainable ranges.
struct Update {
  UpdateRule rule;
  std::span<const TrainedRange> trainable;  ///< In host memory.
  float* values;
  float* gradients;  ///< Left as zeros, whether or not the update applies.
  float* first_moments;
  float* second_moments;  ///< Null for SGD.
  const StepInputs* inputs;
  TrainingState* state;
};

}  // namespace trainer::internal
