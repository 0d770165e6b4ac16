// The input's GEMM within the forward sweep of one block. Its product is four times as wide as h, and then
// neither goes to global memory nor comes back:
//
//   x --cp.async, some steps ahead--> shared memory --mma, one step ahead--> what a step's sums start from
//
// These MMAs wait for no h, so they keep the tensor cores busy while the cells are worked out.
#pragma once

#include "fused/block_operand.cuh"

namespace trainer::internal::cuda {

/// A thread's sums for the slots of two units and two sequences, as the MMAs hold them.
using SlotSums = Vector<float4, slots>;

template <Format format, BlockGeometry shape>
class BlockInput {
  static constexpr int per_lane = shape.sequences_per_lane;
  static constexpr int fragments = shape.max_input() / 16 * slots;
  /// Registers are short where a wide layer has two sequences a lane.
  static constexpr int in_registers = shape.padded > 64 && per_lane == 2 ? 1 : fragments;
  static constexpr int lookahead = 8;
  using Weights = Fragments<fragments, in_registers, shape.mma_threads()>;
  using Operand = BlockOperand<shape, shape.padded, lookahead>;

 public:
  struct Storage {
    typename Operand::Storage x;
    std::byte weights[std::max(Weights::shared_bytes, 16)];
  };

  /// The whole block calls this.
  __device__ BlockInput(const ForwardSweep& sweep, const Tile& tile, Storage& storage)
      : weights_([&](int i) { return load_fragment(sweep, tile.direction, i); }, storage.weights),
        x_(storage.x, false),
        stride_((tile.direction == 1 ? -1 : 1) * sweep.rows.batch * sweep.x.stride / 2),
        columns_(sweep.input_weights.stride) {
    const int column = threadIdx.x / 4 * 2;
#pragma unroll
    for (int i = 0; i < per_lane; ++i) {
      const Track track = tile.track(threadIdx.x % 4 * per_lane + i, 0);
      next_[i] =
          static_cast<const Words<1>*>(sweep.x.data) + (track.row(sweep, 0) * sweep.x.stride + column) / 2;
      steps_[i] = column < columns_ ? track.length : 0;
    }
#pragma unroll 1
    for (int step = 0; step < lookahead; ++step) fetch(step);
    await_next();
    __syncthreads();
    multiply(0);
  }

  /// Waits for this thread's part of the next step's x. The barrier that starts a step must follow.
  __device__ void await_next() const { ptx::cp_async_wait<lookahead - 2>(); }
  /// The product for step 0, and after look_ahead(step) for the step that follows.
  __device__ const SlotSums& sums() const { return sums_; }
  __device__ void look_ahead(int step) {
    multiply(step + 1);
    fetch(step + lookahead);
  }

 private:
  /// The GEMMs' copy of the weights serves, since k_of() gives a lane four neighbouring columns.
  static __device__ Words<4> load_fragment(const ForwardSweep& sweep, int direction, int i) {
    const Matrix& all = sweep.input_weights;
    const int unit = threadIdx.x / 4 * 2, column = BlockGeometry::k_of(i / slots, threadIdx.x % 4 * 2);
    if (unit >= sweep.weights.padded || column >= all.stride) return {};
    const std::int64_t row = (direction * sweep.weights.padded + unit) * slots + i % slots;
    const uint2* at = static_cast<const uint2*>(all.data) + (row * all.stride + column) / 4;
    const uint2 upper = __ldg(at), lower = __ldg(at + slots * all.stride / 4);
    return {upper.x, lower.x, upper.y, lower.y};
  }

  /// Steps are fetched in order. Past a sequence's end, x is zeros.
  __device__ void fetch(int step) {
#pragma unroll
    for (int i = 0; i < per_lane; ++i) {
      ptx::cp_async_if(true, step < steps_[i], &x_.own(step, i), next_[i]);
      next_[i] += stride_;
    }
    ptx::cp_async_commit();
  }

  __device__ void multiply(int step) {
    sums_ = {};
#pragma unroll
    for (int k = 0; k < shape.max_input() / 32; ++k) {
      if (k > 0 && 32 * k >= columns_) break;
      const auto b = x_.read(step, k);
#pragma unroll
      for (int i = 0; i < 2 * slots; ++i)
        ptx::mma<format>(sums_[i % slots], weights_[2 * slots * k + i], b[i / slots]);
    }
  }

  Weights weights_;
  Operand x_;
  std::int64_t stride_;  ///< From a step's row of x to the next one's, in pairs of numbers.
  int columns_;
  const Words<1>* next_[per_lane];  ///< What it fetches next of each sequence.
  int steps_[per_lane];             ///< 0 for columns that x doesn't have.
  SlotSums sums_;
};

/// Stands in for BlockInput where a GEMM has left the product in `gates`.
struct NoBlockInput {
  struct Storage {};

  __device__ NoBlockInput(const ForwardSweep&, const Tile&, Storage&) {}
  __device__ void await_next() const {}
  __device__ SlotSums sums() const { return {}; }
  __device__ void look_ahead(int) {}
};

}  // namespace trainer::internal::cuda
