#pragma once

// What op::Map and op::SumSteps can compute, written once for host and device. Each functor gives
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

/// Each row times a number of its own.
struct Scaled {
  View x;
  Read factor;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    return x[row][column] * factor(row, 0);
  }
};

/// The same for a LossTerm. A negative weight turns the loss round, and still counts.
struct WeightedTerm {
  View terms;
  Read weights;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    const float weight = weights(row, 0);
    return terms[row][column] * (column == 0 ? weight : std::fabs(weight));
  }
};

/// What turns one head's sums into the batch's sequences times its mean. Column 1 is that times the head's
/// weight and the loss scale: the factor of its gradient.
struct HeadFactors {
  const LossTotals* own;  ///< [1 + heads], of this pass.
  /// Of a batch that runs in parts, with its sequences as the first count; or null.
  const LossTotals* whole;
  int head;  ///< From 1.
  int sequences;
  float weight;
  const float* loss_scale;

  TRAINER_HOST_DEVICE float operator()(const Row& /*row*/, int column) const {
    const bool is_part = whole != nullptr && whole[0].count > 0;
    const double count = (is_part ? whole : own)[head].count;
    const double factor = count == 0 ? 0 : (is_part ? whole[0].count : sequences) / count;
    return static_cast<float>(column == 0 ? factor : factor * weight * *loss_scale);
  }
};

/// A sequence's LossTerm after one more head. It counts once, and only the first head says what was right.
struct AddHead {
  View earlier;
  View sums;
  const float* factor;
  float weight;
  bool is_first;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    const float before = is_first ? 0 : earlier[row][column];
    if (column == 0) return before + weight * *factor * sums[row][0];
    if (column == 1) return *factor != 0 ? 1 : before;
    return is_first ? *factor * sums[row][2] : before;
  }
};

/// A row's share of the gradient of a layer normalisation's weight.
struct NormalisedProduct {
  View x;
  View dy;
  const float* moments;  ///< As Normalise gives them.

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    return dy[row][column] * (x[row][column] - moments[2 * row.index]) * moments[2 * row.index + 1];
  }
};

// Functions of one number, each with its derivative. All of them pass a NaN on.

struct Relu {
  TRAINER_HOST_DEVICE float value(float x) const { return x < 0 ? 0 : x; }
  TRAINER_HOST_DEVICE float slope(float x) const { return x > 0 ? 1 : 0; }
};

struct Sigmoid {
  TRAINER_HOST_DEVICE float value(float x) const { return 1 / (1 + std::exp(-x)); }
  TRAINER_HOST_DEVICE float slope(float x) const {
    const float small = value(-std::fabs(x));  // the larger side would round to 1
    return small * (1 - small);
  }
};

struct Tanh {
  TRAINER_HOST_DEVICE float value(float x) const { return std::tanh(x); }
  TRAINER_HOST_DEVICE float slope(float x) const { return 4 * Sigmoid().slope(2 * x); }
};

/// x times the normal distribution function, as PyTorch's default.
struct Gelu {
  TRAINER_HOST_DEVICE float below(float x) const { return 0.5F * std::erfc(-0.70710678F * x); }
  TRAINER_HOST_DEVICE float value(float x) const { return x * below(x); }
  TRAINER_HOST_DEVICE float slope(float x) const {
    return below(x) + 0.39894228F * x * std::exp(-0.5F * x * x);
  }
};

template <class Function>
struct Apply {
  View x;
  Function function;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    return function.value(x[row][column]);
  }
};

template <class Function>
struct ApplyGradient {
  View x;
  View dy;
  Function function;

  TRAINER_HOST_DEVICE float operator()(const Row& row, int column) const {
    return dy[row][column] * function.slope(x[row][column]);
  }
};

template <class... Unary>
using ElementFunctions =
    std::variant<Read, Add, LastStep, LastStepGradient, MeanGradient, LoadState, Scaled, WeightedTerm,
                 HeadFactors, AddHead, Apply<Unary>..., ApplyGradient<Unary>...>;

struct ElementFunction {
  ElementFunctions<Relu, Tanh, Sigmoid, Gelu> chosen;
};

struct Summand {
  std::variant<Read, Scaled, NormalisedProduct> chosen;
};

}  // namespace trainer::internal
