#pragma once

// The losses that compare each output with one number, written once for host and device. To add one, write
// its penalty and list it at the end of row_functions.hpp.
#include <array>
#include <cmath>

#include "internal/kernels.hpp"

namespace trainer::internal {

/// What a loss gives for one output and its target.
struct Penalty {
  float loss = 0;
  float slope = 0;  ///< Of the loss, by the output.
  float count = 1;
  float correct = 0;
};

// Each also gets the output's place among those that share a target.

struct SquaredError {
  TRAINER_HOST_DEVICE Penalty operator()(float output, float target, int /*place*/) const {
    return {(output - target) * (output - target), 2 * (output - target)};
  }
};

/// Counting the target's energy makes the mean the error-to-signal ratio, however a batch is split.
struct SignalError {
  TRAINER_HOST_DEVICE Penalty operator()(float output, float target, int /*place*/) const {
    return {(output - target) * (output - target), 2 * (output - target), target * target};
  }
};

struct AbsoluteError {
  TRAINER_HOST_DEVICE Penalty operator()(float output, float target, int /*place*/) const {
    return {std::fabs(output - target), output > target ? 1.0F : output < target ? -1.0F : 0.0F};
  }
};

struct Huber {
  float delta;

  TRAINER_HOST_DEVICE Penalty operator()(float output, float target, int /*place*/) const {
    const float error = output - target;
    if (std::fabs(error) <= delta) return {0.5F * error * error, error};
    return {delta * (std::fabs(error) - 0.5F * delta), error > 0 ? delta : -delta};
  }
};

/// Binary cross-entropy of a score, in a form in which no exponential overflows.
struct LogisticError {
  TRAINER_HOST_DEVICE Penalty operator()(float score, float target, int /*place*/) const {
    if (target < 0 || target > 1) return {NAN};
    const float odds = std::exp(-std::fabs(score));  // of the less likely side
    const float doubt = odds / (1 + odds);
    return {score * (score > 0 ? 1 - target : -target) + std::log1p(odds),
            score > 0 ? 1 - target - doubt : doubt - target, 1, (score > 0) == (target > 0.5F) ? 1.0F : 0.0F};
  }
};

struct Pinball {
  std::array<float, 128> quantiles;

  TRAINER_HOST_DEVICE Penalty operator()(float output, float target, int place) const {
    const float slope = output > target ? 1 - quantiles[place] : -quantiles[place];
    return {slope * (output - target), slope};
  }
};

/// The sum of a penalty over each row, as a functor for op::ForRows.
template <class Function>
struct PointwiseLoss {
  LossOperands operands;
  const float* targets;  ///< [rows, width / outputs_per_target]; NaN is no target.
  int outputs_per_target;
  Function function;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int targets_per_row) const {
    typename Team::Sum loss = 0, count = 0, correct = 0;
    const bool real = operands.has_target(row);
    team.each(targets_per_row, [&](int column) {
      const std::int64_t index = row.index * targets_per_row + column;
      const bool counts = real && !std::isnan(targets[index]);
      for (int place = 0; place < outputs_per_target; ++place) {
        const std::int64_t at = index * outputs_per_target + place;
        const Penalty penalty =
            counts ? function(operands.output[at], targets[index], place) : Penalty{0, 0, 0};
        loss += penalty.loss, count += penalty.count, correct += penalty.correct;
        if (operands.gradient != nullptr) operands.gradient[at] = penalty.slope * *operands.scale;
      }
    });
    const LossTerm term{team.sum(loss), team.sum(count), team.sum(correct)};
    if (team.leads()) operands.terms[row.index] = term;
  }
};

}  // namespace trainer::internal
