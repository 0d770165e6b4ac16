#pragma once

#include <vector>

#include "internal/random.hpp"
#include "internal/rows.hpp"
#include "queue.hpp"

namespace trainer::internal::cuda {

/// The rows of a matrix that has no padding.
constexpr Rows plain_rows(std::int64_t count) { return {1, static_cast<int>(count)}; }

/// A copy between matrices that converts, masks and pads on the way. Padding rows are never read, and are
/// written as zeros.
struct Transfer {
  Matrix from;
  Matrix to;
  Rows rows;
  int width = 0;
  /// Columns of `to` after `width`. The first gets these values, by the kind of row; the others get zeros.
  int tail = 0;
  float tail_if_real = 0;
  float tail_if_padding = 0;
  bool add = false;
  /// Whether that side holds each sequence backwards within its own length.
  bool from_reversed = false;
  bool to_reversed = false;
  const float* factor = nullptr;  ///< In device memory; null for 1.
  DropoutMask mask;
  int first_feature = 0;  ///< Of the mask, for column 0.
};

/// Runs transfers in as few launches as can be, and in any order: none may write what another touches.
void run(const Queue& queue, const std::vector<Transfer>& transfers);

}  // namespace trainer::internal::cuda
