#pragma once

#include <array>

#include <trainer/context.hpp>

#include "card.hpp"
#include "queue.hpp"

namespace trainer::internal::cuda {

class GemmRunner;

/// Of a Fork.
constexpr int max_lanes = 4;

/// What the kernels and engines of one context share.
struct Device : Card {
  cudaStream_t home;    ///< The context's stream.
  cudaStream_t stream;  ///< Where work goes now: `home`, or a private stream during a capture.
  cudaStream_t side;    ///< For work beside `stream`, which an operation joins before it returns.
  std::array<cudaStream_t, max_lanes - 1> lanes;  ///< Like `side`, but as urgent as `stream`.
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

}  // namespace trainer::internal::cuda
