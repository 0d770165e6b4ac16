#pragma once

// What Kernels::map and Kernels::sum_steps can compute, written once for host and device. Each functor gives
// the value of one column of one real row. To add one, write it and list it at the end of this file.
#include <cmath>
#include <variant>

#include "internal/kernels.hpp"

namespace trainer::internal {

/// The values of sequences with rows of their own: zeros in their padding, and a single step at every step.
struct Read {
  View x;
  Rows own;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    const int step = own.steps == 1 ? 0 : row.step;
    return own.is_real(step, row.sequence) ? x.at(step, row.sequence)[column] : 0;
  }
};

struct Add {
  Read left;
  Read right;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    return left(row, column) + right(row, column);
  }
};

/// Of each sequence, the columns before `split` from the last real step, and the others from step 0.
struct LastStep {
  View x;
  Rows rows;
  int split;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    const int length = rows.length(row.sequence);
    return length > 0 ? x.at(column < split ? length - 1 : 0, row.sequence)[column] : 0;
  }
};

struct LastStepGradient {
  View dy;
  int split;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    return row.step == (column < split ? row.length - 1 : 0) ? dy.at(0, row.sequence)[column] : 0;
  }
};

struct MeanGradient {
  View dy;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
#ifdef __CUDA_ARCH__  // The two round differently, and a seed keeps its bits on each device.
    return dy.at(0, row.sequence)[column] / static_cast<float>(row.length);
#else
    return dy.at(0, row.sequence)[column] * (1 / static_cast<float>(row.length));
#endif
  }
};

/// This part's streams of a carried state [cells, streams, width]; zeros where one restarts or has blown up.
struct LoadState {
  View carried;
  const StepInputs* inputs;
  const std::int32_t* restart;  ///< [batch], or null.

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    const float value = carried.at(row.step, inputs->first_sequence + row.sequence)[column];
    return (restart != nullptr && restart[row.sequence] != 0) || !std::isfinite(value) ? 0 : value;
  }
};

struct ElementFunction {
  std::variant<Read, Add, LastStep, LastStepGradient, MeanGradient, LoadState> chosen;
};

struct Summand {
  std::variant<Read> chosen;
};

}  // namespace trainer::internal
