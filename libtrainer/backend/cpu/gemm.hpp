#pragma once

#include <array>
#include <span>

#include "machine.hpp"

// Large GEMMs, on all threads. Both follow Arena's rules for planning.
namespace trainer::internal::cpu {

/// The rows that a GEMM runs over.
struct RowCount {
  std::int64_t most;  ///< Follows from shapes alone.
  int real;           ///< Not used while planning.
};

/// c [rows, columns] = a [rows, b.depth] b + bias, or c += a b.
struct Gemm {
  RowCount rows;
  int columns;
  Selection<const float> a;
  Panels b;
  Selection<float> c;
  const float* bias = nullptr;
  bool add = false;
};

void compute(Machine& machine, Arena& arena, const Gemm& gemm);

struct Input {
  Selection<const float> x;  ///< [rows, width]
  int width = 0;
};

/// The gradient of some outputs, and for each input where their parameters' gradients lie, if they have any.
struct OutputGradient {
  Selection<const float> dy;       ///< [rows, outputs]
  std::array<float*, 2> dweights;  ///< [outputs, width]
  std::array<float*, 2> dbiases;   ///< [outputs]
};

/// Where y is the sum of x weight' + bias over one or two inputs: dweight += dy' x and dbias += the sum of
/// dy's rows, for each of `parts`.
struct WeightGradients {
  RowCount rows;
  std::array<Input, 2> inputs;
  int outputs;
  std::span<const OutputGradient> parts;
};

/// `jobs` are of one shape. Threads share a job only if there are more threads than jobs.
void compute(Machine& machine, Arena& arena, std::span<const WeightGradients> jobs);

}  // namespace trainer::internal::cpu
