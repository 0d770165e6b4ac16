// tf32 has the mantissa of fp16 and the range of fp32. So a sweep in Format::fp32 keeps its arrays in fp32,
// and multiplies in fp16, with each B operand moved into that format's range by a power of two:
//
//   forward    h is at most 1, or the largest of the first state. One scale serves a tile throughout.
//   backward   gradients grow and decay without bound. Each block scales each sequence anew in each step.
//
// The weights are not scaled. fp16 holds them up to 65,504, and to within 3e-8 where they are tiny.
#pragma once

#include "fused/tile.cuh"

namespace trainer::internal::cuda {

constexpr Format operand_format(Format format) { return format == Format::fp32 ? Format::fp16 : format; }

/// In 16 bits it is 1, and costs nothing.
template <Format format>
class Scale {
  static constexpr bool is_one = format != Format::fp32;

 public:
  Scale() = default;
  /// Takes that magnitude to between 2^14 and 2^15.
  __device__ explicit Scale(float largest) { exponent_ = max(__float_as_uint(largest) >> 23, 15U); }

  __device__ float up(float value) const {
    return is_one ? value : value * __uint_as_float((268 - exponent_) << 23);
  }
  __device__ float down(float value) const {
    return is_one ? value : value * __uint_as_float((exponent_ - 14) << 23);
  }
  __device__ float4 up(float4 v) const { return {up(v.x), up(v.y), up(v.z), up(v.w)}; }
  __device__ float4 down(float4 v) const { return {down(v.x), down(v.y), down(v.z), down(v.w)}; }

 private:
  unsigned exponent_;  ///< Of the largest magnitude, with fp32's bias.
};

/// The whole block calls this.
template <Format format>
__device__ Scale<format> scale_for_h(const ForwardSweep& sweep, const Tile& tile) {
  float bound = 1;
  if (format == Format::fp32 && sweep.h_0 != nullptr) {
    const float* first = sweep.h_0 + Track{tile.first, tile.direction}.state_index(sweep);
    float largest = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < tile.sequences * sweep.weights.hidden; i += blockDim.x)
      largest = fmaxf(largest, isinf(first[i]) ? 0 : fabsf(first[i]));
    while (__syncthreads_or(largest > bound) != 0) bound *= 2;
  }
  return Scale<format>(bound);
}

/// Where the threads of a sequence agree on its scale. In each of `spans` warps, they are the lanes that lie
/// a multiple of `first` and less than `end` apart.
template <Format format, int sequences, int spans, int first, int end>
class ScaleVote {
 public:
  __device__ void offer(unsigned sequence, unsigned span, float largest) {
    if constexpr (format == Format::fp32) {
#pragma unroll
      for (int lanes = first; lanes < end; lanes *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, lanes));
      if (threadIdx.x % end < first) largest_[sequence][span] = largest;
    }
  }
  /// After a barrier.
  __device__ Scale<format> result(unsigned sequence) const {
    float largest = 0;
    if constexpr (format == Format::fp32) {
#pragma unroll
      for (int span = 0; span < spans; ++span) largest = fmaxf(largest, largest_[sequence][span]);
    }
    return Scale<format>(largest);
  }

 private:
  alignas(16) float largest_[sequences][spans];
};

}  // namespace trainer::internal::cuda
