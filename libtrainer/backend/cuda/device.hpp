#pragma once

#include <memory>
#include <string>

#include "check.hpp"
#include "internal/arena.hpp"
#include "matrix.hpp"

namespace trainer::internal::cuda {

class GemmRunner;

/// Where an operation's work goes. While the arena is planning, nothing may be queued.
struct Queue {
  Arena& arena;
  cudaStream_t stream;
};

/// A Matrix with the arena memory that holds it.
struct Operand : Matrix {
  std::shared_ptr<void> memory;

  Operand() = default;
  Operand(Arena& arena, std::int64_t rows, std::int64_t columns, Format stored, Use use = Use::workspace)
      : Matrix{nullptr, columns, stored}, memory(arena.take_bytes(rows * columns * size_of(stored), use)) {
    data = memory.get();
  }
};

/// What the kernels and engines of one context share.
struct Device {
  int ordinal;
  std::string name;
  int capability;  ///< 90 for Hopper.

  cudaStream_t home;    ///< The context's stream.
  cudaStream_t stream;  ///< Where work goes now: `home`, or a private stream during a capture.
  cudaStream_t side;    ///< For work beside `stream`, which an operation joins before it returns.
  cudaEvent_t marker;
  CachingAllocator* allocator;
  GemmRunner* gemms;
  LogSink log;

  Queue queue(Arena& arena) const { return {arena, stream}; }
  Queue side_queue(Arena& arena) const { return {arena, side}; }

  /// Makes what `later` is given from now on wait for what `earlier` has been given so far.
  void order(const Queue& earlier, const Queue& later) const {
    if (earlier.arena.planning() || earlier.stream == later.stream) return;
    TRAINER_CUDA(cudaEventRecord(marker, earlier.stream));
    TRAINER_CUDA(cudaStreamWaitEvent(later.stream, marker, 0));
  }
};

inline void queue_zeros(const Queue& queue, void* to, std::size_t bytes) {
  if (!queue.arena.planning()) TRAINER_CUDA(cudaMemsetAsync(to, 0, bytes, queue.stream));
}

}  // namespace trainer::internal::cuda
