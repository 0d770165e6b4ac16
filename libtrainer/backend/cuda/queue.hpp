#pragma once

#include <memory>

#include "check.hpp"
#include "internal/arena.hpp"
#include "matrix.hpp"

namespace trainer::internal::cuda {

/// Where an operation's work goes. While the arena is planning, nothing may be queued.
struct Queue {
  Arena& arena;
  cudaStream_t stream;
};

/// A Matrix with the arena memory that holds it.
struct Operand : Matrix {
  std::shared_ptr<void> memory;

  Operand() = default;
  /// Of memory that is somebody else's.
  explicit Operand(const Matrix& borrowed) : Matrix(borrowed) {}
  Operand(Arena& arena, std::int64_t rows, std::int64_t columns, Format stored, Use use = Use::workspace)
      : Matrix{nullptr, columns, stored}, memory(arena.take_bytes(rows * columns * size_of(stored), use)) {
    data = memory.get();
  }
};

inline void queue_zeros(const Queue& queue, void* to, std::size_t bytes) {
  if (!queue.arena.planning()) TRAINER_CUDA(cudaMemsetAsync(to, 0, bytes, queue.stream));
}

}  // namespace trainer::internal::cuda
