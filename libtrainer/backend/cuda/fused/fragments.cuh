// The recurrent weights as the A operands of mma.sync or wgmma. A *fragment* is a thread's four words of a
// 16 x 16 tile:
//
//                  columns 2 (lane % 4), + 1     the same + 8
//   row lane / 4              x                       z
//   the same + 8              y                       w
//
// A geometry says which weight each of those is. They are packed as [directions, blocks, fragments, threads].
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "fused/hopper_ptx.cuh"
#include "fused/scaling.cuh"
#include "fused/sweep.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {

/// An element of a fragment. `lower` is 1 in the lower eight rows, and `column` is from 0 to 15.
struct FragmentElement {
  int block;
  int thread;
  int fragment;
  int lower;
  int column;
};

/// The grid is (fragments, blocks, directions). It is static because each file of instances/ is compiled for
/// other GPUs.
template <Format format, class Kernel>
static __global__ void gather_fragments(const __grid_constant__ LayerWeights<const void> weights,
                                        uint4* packed) {
  const auto gather = [&]<class Number>() {
    const auto weight = [&](int lower, int column) {
      constexpr auto shape = Kernel::geometry;
      const FragmentElement element{static_cast<int>(blockIdx.y), static_cast<int>(threadIdx.x),
                                    static_cast<int>(blockIdx.x), lower, column};
      return weights.recurrent<Number>(blockIdx.z, Kernel::pass == SweepPass::forward
                                                       ? shape.forward_weight(element)
                                                       : shape.backward_weight(element));
    };
    const auto word = [&](int i) -> std::uint32_t {
      const int column = i / 2 * 8 + threadIdx.x % 4 * 2;
      const Number low = weight(i % 2, column), high = weight(i % 2, column + 1);
      if constexpr (std::is_same_v<Number, float>) {
        return pack(low, high, operand_format(format));
      } else {
        return low | std::uint32_t{high} << 16U;
      }
    };
    return uint4{word(0), word(1), word(2), word(3)};
  };
  packed[((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] =
      weights.stored == Format::fp32 ? gather.template operator()<float>()
                                     : gather.template operator()<std::uint16_t>();
}

/// A sweeper whose kernels read such fragments.
template <Format format, class Forward, class Backward>
class FragmentSweeper : public Sweeper {
  static constexpr auto geometry = Backward::geometry;

 public:
  std::size_t packed_bytes() const final {
    return sizeof(uint4) * geometry.blocks() * geometry.mma_threads() *
           std::max(Forward::geometry.forward_fragments(), geometry.backward_fragments());
  }
  void pack(const Queue& queue, const LayerWeights<const void>& weights, SweepPass pass,
            void* packed) const final {
    const bool forward = pass == SweepPass::forward;
    const dim3 grid(forward ? Forward::geometry.forward_fragments() : geometry.backward_fragments(),
                    geometry.blocks(), weights.directions);
    launch(queue, forward ? gather_fragments<format, Forward> : gather_fragments<format, Backward>,
           {grid, dim3(geometry.mma_threads())}, weights, static_cast<uint4*>(packed));
  }
};

/// The named barrier of all threads that hold fragments.
constexpr int mma_barrier = 15;

/// A thread's `count` fragments for a whole sweep: in registers, and what doesn't fit there in shared memory.
/// The two kinds alternate, so that the tensor cores and the shared memory are busy at the same time.
template <int count, int max_in_registers, int threads, bool for_wgmma = false>
class Fragments {
  static constexpr int in_registers = std::min(count, max_in_registers);
  static constexpr int fragment_bytes = threads * sizeof(Words<4>);

  static constexpr int shared_before(int i) { return i * (count - in_registers) / count; }
  static constexpr bool is_shared(int i) { return shared_before(i + 1) > shared_before(i); }

 public:
  static constexpr int shared_bytes = (count - in_registers) * fragment_bytes;

  /// The recurrent weights. `block` counts over both directions.
  __device__ Fragments(const Sweep& sweep, int block, std::byte* shared)
      : Fragments(
            [packed =
                 static_cast<const uint4*>(sweep.packed) + block * count * threads + threadIdx.x](int i) {
              const uint4 words = __ldg(&packed[i * threads]);
              return Words<4>{words.x, words.y, words.z, words.w};
            },
            shared) {}

  /// `load(i)` gives the i-th.
  template <class Load>
  __device__ Fragments(Load load, std::byte* shared)
      : shared_(shared +
                (for_wgmma ? __shfl_sync(~0U, threadIdx.x, 0) / 128 * 128 : threadIdx.x) * sizeof(Words<4>)) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (is_shared(i)) store(shared_ + shared_before(i) * fragment_bytes, load(i));
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (!is_shared(i)) registers_[i - shared_before(i)] = load(i);
    }
    if constexpr (for_wgmma && shared_bytes > 0) {
      ptx::fence_proxy_async_shared();
      ptx::bar_sync(mma_barrier, threads);
    }
  }

  // `i` must be a constant once loops are unrolled.

  __device__ Words<4> operator[](int i) const {
    return is_shared(i) ? *reinterpret_cast<const Words<4>*>(shared_ + shared_before(i) * fragment_bytes)
                        : registers_[i - shared_before(i)];
  }
  template <Format format, int n>
  __device__ void wgmma(float4 (&sums)[n], int i, std::uint64_t b) const {
    if (is_shared(i)) {
      ptx::wgmma<format>(sums,
                         ptx::MatrixDescriptor(shared_, 1024, 128).at(shared_before(i) * fragment_bytes), b);
    } else {
      ptx::wgmma<format>(sums, registers_[i - shared_before(i)], b);
    }
  }

 private:
  /// For wgmma, each of a warp's four words is a core matrix. A warpgroup's are [two halves of k, 64 rows].
  static __device__ void store(std::byte* to, const Words<4>& words) {
    if constexpr (for_wgmma) {
      auto* mine = reinterpret_cast<std::uint32_t*>(to) + threadIdx.x % 128 / 32 * 64 + threadIdx.x % 32;
#pragma unroll
      for (int j = 0; j < 4; ++j) mine[j / 2 * 256 + j % 2 * 32] = words[j];
    } else {
      *reinterpret_cast<Words<4>*>(to) = words;
    }
  }

  Words<4> registers_[in_registers];
  std::byte* shared_;
};

}  // namespace trainer::internal::cuda
