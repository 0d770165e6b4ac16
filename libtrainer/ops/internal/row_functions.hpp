#pragma once

// What Kernels::for_rows can compute, written once for host and device. A functor is called for every row,
// padding included, by all of a team: a warp on the GPU, and one thread on the CPU. To add one, write it and
// list it at the end of this file.
#include <cmath>
#include <variant>

#include "internal/kernels.hpp"

namespace trainer::internal {

/// The team of one thread.
struct Alone {
  using Sum = double;

  /// Shares out the calls visit(0) to visit(count - 1), in the same way each time.
  void each(int count, const auto& visit) const {
    for (int i = 0; i < count; ++i) visit(i);
  }
  /// Gives every member the sum of what all of them pass.
  float sum(Sum own) const { return static_cast<float>(own); }
  /// True for one member.
  bool leads() const { return true; }
};

/// The inverse of LoadState.
struct StoreState {
  View state;
  View carried;
  const StepInputs* inputs;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    float* to = carried.at(row.step, inputs->first_sequence + row.sequence);
    team.each(width, [&](int column) { to[column] = state[row][column]; });
  }
};

/// Makes a sequence of each row's letters, which end at a negative id or the last column.
struct UnfoldSpelling {
  const std::int32_t* spellings;  ///< [rows, letters]
  std::int64_t rows;
  std::int32_t* ids;      ///< [letters, rows]
  std::int32_t* lengths;  ///< [rows]; 0 for a padding row.

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int letters) const {
    const std::int32_t* word = spellings + row.index * letters;
    int length = 0;
    while (row.is_real() && length < letters && word[length] >= 0) ++length;
    if (team.leads()) lengths[row.index] = length;
    team.each(letters,
              [&](int letter) { ids[letter * rows + row.index] = letter < length ? word[letter] : 0; });
  }
};

/// What a pointwise loss gives for one output and its target.
struct Penalty {
  float loss = 0;
  float slope = 0;  ///< Of the loss, by the output.
  float count = 1;
  float correct = 0;
};

struct SquaredError {
  TRAINER_HOST_DEVICE Penalty operator()(float output, float target) const {
    return {(output - target) * (output - target), 2 * (output - target)};
  }
};

/// The sum of a penalty over each row, against targets [rows, width]. NaN is no target.
template <class Function>
struct PointwiseLoss {
  LossOperands operands;
  const float* targets;
  Function function;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    typename Team::Sum loss = 0, count = 0, correct = 0;
    team.each(width, [&](int column) {
      const std::int64_t at = row.index * width + column;
      const bool counts = row.is_real() && !std::isnan(targets[at]);
      const Penalty penalty = counts ? function(operands.output[at], targets[at]) : Penalty{0, 0, 0};
      loss += penalty.loss, count += penalty.count, correct += penalty.correct;
      if (operands.gradient != nullptr) operands.gradient[at] = penalty.slope * *operands.scale;
    });
    const LossTerm term{team.sum(loss), team.sum(count), team.sum(correct)};
    if (team.leads()) operands.terms[row.index] = term;
  }
};

struct RowFunction {
  std::variant<StoreState, UnfoldSpelling, PointwiseLoss<SquaredError>> chosen;
};

}  // namespace trainer::internal
