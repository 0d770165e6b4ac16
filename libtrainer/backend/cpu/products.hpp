#pragma once

#include <span>

#include "machine.hpp"

// Large matrix products, on all threads. Both follow Arena's rules for planning.
namespace trainer::internal::cpu {

/// The rows that a product runs over.
struct RowCount {
  std::int64_t most;  ///< Follows from shapes alone.
  int real;           ///< Not used while planning.
};

/// c [rows, columns] = a [rows, b.depth] b + bias, or c += a b.
struct Product {
  RowCount rows;
  int columns;
  Selection<const float> a;
  Panels b;
  Selection<float> c;
  const float* bias = nullptr;
  bool add = false;
};

void compute(Machine& machine, Arena& arena, const Product& product);

/// The gradient of some outputs of y = x weight' + bias, and where their parameters' gradients lie.
struct OutputGradient {
  Selection<const float> dy;  ///< [rows, outputs]
  float* dweight;             ///< [outputs, inputs]
  float* dbias;               ///< [outputs], or null
};

/// dweight += dy' x and dbias += the sum of dy's rows, for each of `parts`.
struct WeightGradients {
  RowCount rows;
  int inputs;
  int outputs;
  Selection<const float> x;  ///< [rows, inputs]
  std::span<const OutputGradient> parts;
};

void compute(Machine& machine, Arena& arena, const WeightGradients& gradients);

}  // namespace trainer::internal::cpu
