#pragma once

#include "queue.hpp"

namespace trainer::internal::cuda {

/// Adds up dense parts [count, rows, columns] in a fixed order, and writes the sum to `to` or adds it there.
void add_parts(const Queue& queue, const float* parts, int count, std::int64_t rows, std::int64_t columns,
               const Matrix& to, bool add);

}  // namespace trainer::internal::cuda
