#pragma once

#include <array>

#include "fused/sweep.hpp"

// Between the canonical weights and matrices whose rows are [directions, padded, slots].
namespace trainer::internal::cuda {

/// Fills every column of `packed` up to its stride, and ForwardSweep::biases.
void pack_input_weights(const Queue& queue, const LayerWeights<const void>& weights, const Matrix& packed,
                        float4* biases);

/// The gradients in fp32, with a row for each of the layer's slots. Each direction reads its rows of its own
/// matrix.
struct WeightSums {
  std::array<Matrix, 2> input;
  std::array<Matrix, 2> recurrent;
  const float* biases;  ///< `bias_parts` rows of the layer's width, which add up.
  int bias_parts;
};

void add_gradients(const Queue& queue, const LayerWeights<void>& gradients, const WeightSums& sums);

}  // namespace trainer::internal::cuda
