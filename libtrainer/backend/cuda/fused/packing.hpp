#pragma once

#include "fused/sweep.hpp"

// Between the canonical weights and matrices whose rows are [directions, padded, slots].
namespace trainer::internal::cuda {

/// Fills every column of `packed` up to its stride, and ForwardSweep::biases.
void pack_input_weights(const Queue& queue, const LayerWeights<const void>& weights, const Matrix& packed,
                        float4* biases);

/// Adds fp32 sums to the gradients. `bias_sums` has `bias_parts` rows of the layer's width.
void add_gradients(const Queue& queue, const LayerWeights<void>& gradients, const Matrix& of_input,
                   const Matrix& of_recurrent, const float* bias_sums, int bias_parts);

}  // namespace trainer::internal::cuda
