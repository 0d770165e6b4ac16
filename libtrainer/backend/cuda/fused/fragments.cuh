// The recurrent weights as the A operands of mma.sync. A *fragment* is a thread's four words of a 16 x 16
// tile:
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

#include "fused/ptx.cuh"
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

/// The grid is (forward fragments, then backward ones; blocks; directions). It is static because each file of
/// instances/ is compiled for other GPUs.
template <Format format, class Number, class Geometry>
static __global__ void gather_fragments(const __grid_constant__ LayerWeights<const void> weights,
                                        Geometry geometry, uint4* for_forward, uint4* for_backward) {
  const bool forward = static_cast<int>(blockIdx.x) < geometry.forward_fragments();
  const int fragment = forward ? blockIdx.x : blockIdx.x - geometry.forward_fragments();
  const auto index = [&](int lower, int column) {
    const FragmentElement element{static_cast<int>(blockIdx.y), static_cast<int>(threadIdx.x), fragment,
                                  lower, column};
    return forward ? geometry.forward_weight(element) : geometry.backward_weight(element);
  };
  const auto weight = [&](int lower, int column) {
    return weights.template recurrent<Number>(blockIdx.z, index(lower, column));
  };
  const auto word = [&](int i) -> std::uint32_t {
    const int column = i / 2 * 8 + threadIdx.x % 4 * 2;
    const Number low = weight(i % 2, column), high = weight(i % 2, column + 1);
    if constexpr (std::is_same_v<Number, float>) {
      return pack(low, high, format);
    } else {
      return low | std::uint32_t{high} << 16U;
    }
  };
  const int count = forward ? geometry.forward_fragments() : geometry.backward_fragments();
  uint4* packed = forward ? for_forward : for_backward;
  packed[((blockIdx.z * gridDim.y + blockIdx.y) * count + fragment) * blockDim.x + threadIdx.x] = {
      word(0), word(1), word(2), word(3)};
}

/// A sweeper whose kernels read such fragments.
template <Format format, auto geometry>
class FragmentSweeper : public Sweeper {
 public:
  int padded() const final { return geometry.padded; }
  std::size_t packed_bytes() const final {
    return sizeof(uint4) * geometry.blocks() * geometry.mma_threads() *
           std::max(geometry.forward_fragments(), geometry.backward_fragments());
  }
  void pack(const Queue& queue, const LayerWeights<const void>& weights, void* for_forward,
            void* for_backward) const final {
    const int fragments =
        geometry.forward_fragments() + (for_backward != nullptr ? geometry.backward_fragments() : 0);
    using Geometry = std::remove_cvref_t<decltype(geometry)>;
    launch(queue,
           weights.stored == Format::fp32 ? gather_fragments<format, float, Geometry>
                                          : gather_fragments<format, std::uint16_t, Geometry>,
           {dim3(fragments, geometry.blocks(), weights.directions), dim3(geometry.mma_threads())}, weights,
           geometry, static_cast<uint4*>(for_forward), static_cast<uint4*>(for_backward));
  }
};

/// A thread's `count` fragments for a whole sweep: in registers, and what doesn't fit there in shared memory.
/// The two kinds alternate, so that the tensor cores and the shared memory are busy at the same time.
template <int count, int max_in_registers, int threads>
class Fragments {
  static constexpr int in_registers = std::min(count, max_in_registers);

  static constexpr int shared_before(int i) { return i * (count - in_registers) / count; }
  static constexpr bool is_shared(int i) { return shared_before(i + 1) > shared_before(i); }

 public:
  static constexpr int shared_bytes = (count - in_registers) * threads * sizeof(uint4);

  /// `block` counts over both directions.
  __device__ Fragments(const Sweep& sweep, int block, void* shared)
      : shared_(static_cast<uint4*>(shared) + threadIdx.x) {
    const uint4* packed = static_cast<const uint4*>(sweep.packed) + block * count * threads + threadIdx.x;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (is_shared(i)) shared_[shared_before(i) * threads] = __ldg(&packed[i * threads]);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (!is_shared(i)) registers_[i - shared_before(i)] = packed[i * threads];
    }
  }

  /// `i` must be a constant once loops are unrolled.
  __device__ uint4 operator[](int i) const {
    return is_shared(i) ? shared_[shared_before(i) * threads] : registers_[i - shared_before(i)];
  }

 private:
  uint4 registers_[in_registers];
  uint4* shared_;
};

}  // namespace trainer::internal::cuda
