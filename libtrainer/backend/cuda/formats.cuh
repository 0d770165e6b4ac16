// Numbers of a format that is known only at run time. The branches are uniform, and cost nothing beside the
// memory traffic.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "matrix.hpp"

namespace trainer::internal::cuda {

/// Two 16-bit numbers in a word, the first in the low half.
__device__ inline std::uint32_t pack(float low, float high, Format format) {
  std::uint32_t word;
  if (format == Format::bf16) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    memcpy(&word, &pair, 4);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    memcpy(&word, &pair, 4);
  }
  return word;
}

__device__ inline float2 unpack(std::uint32_t word, Format format) {
  if (format == Format::bf16) return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000U)};
  return {__half2float(__ushort_as_half(word & 0xFFFFU)), __half2float(__ushort_as_half(word >> 16))};
}

__device__ inline float load(const Matrix& matrix, std::int64_t index) {
  if (matrix.format == Format::fp32) return static_cast<const float*>(matrix.data)[index];
  return unpack(static_cast<const std::uint16_t*>(matrix.data)[index], matrix.format).x;
}

__device__ inline void store(const Matrix& matrix, std::int64_t index, float value) {
  if (matrix.format == Format::fp32) {
    static_cast<float*>(matrix.data)[index] = value;
  } else {
    static_cast<std::uint16_t*>(matrix.data)[index] = pack(value, 0, matrix.format);
  }
}

/// Whether load4 and store4 may be used at every fourth column.
constexpr bool is_aligned_for_four(const void* data, std::int64_t stride, Format format) {
  return (__builtin_bit_cast(std::uintptr_t, data) & (4 * size_of(format) - 1)) == 0 && stride % 4 == 0;
}

__device__ inline float4 load4(const Matrix& matrix, std::int64_t index) {
  if (matrix.format == Format::fp32) return static_cast<const float4*>(matrix.data)[index >> 2];
  const uint2 words = static_cast<const uint2*>(matrix.data)[index >> 2];
  const float2 low = unpack(words.x, matrix.format);
  const float2 high = unpack(words.y, matrix.format);
  return {low.x, low.y, high.x, high.y};
}

__device__ inline void store4(const Matrix& matrix, std::int64_t index, float4 values) {
  if (matrix.format == Format::fp32) {
    static_cast<float4*>(matrix.data)[index >> 2] = values;
  } else {
    static_cast<uint2*>(matrix.data)[index >> 2] = {pack(values.x, values.y, matrix.format),
                                                    pack(values.z, values.w, matrix.format)};
  }
}

}  // namespace trainer::internal::cuda
