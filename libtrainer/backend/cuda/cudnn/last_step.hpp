#pragma once

#include "device.hpp"
#include "internal/rows.hpp"

// The final h of ragged sequences, which cuDNN gives only at the padded length. States are [batch, width].
namespace trainer::internal::cuda {

/// h_n = y at each sequence's last real step, or h_0 (null for zeros) for an empty sequence.
void gather_last_steps(const Queue& queue, const Rows& rows, int width, const Matrix& y, const float* h_0,
                       float* h_n);

/// Adds dh_n to dy at each sequence's last real step.
void add_to_last_steps(const Queue& queue, const Rows& rows, int width, const float* dh_n, const Matrix& dy);

/// Sets dh_0 to dh_n for empty sequences.
void pass_through_empty(const Queue& queue, const Rows& rows, int width, const float* dh_n, float* dh_0);

}  // namespace trainer::internal::cuda
