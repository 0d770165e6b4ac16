// A few numbers that are loaded and stored as one.
#pragma once

#include "formats.cuh"

namespace trainer::internal::cuda {

template <class T, int count>
struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Vector {
  T values[count];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }
};

template <int count>
using Floats = Vector<float, count>;
template <int count>
using Words = Vector<std::uint32_t, count>;
/// `count` numbers as they lie in memory. Of two in a word, the first has the low half.
template <Format format, int count>
using Packed = Words<count * size_of(format) / 4>;

template <Format format, int count>
__device__ Packed<format, count> pack(const Floats<count>& numbers) {
  Packed<format, count> words;
#pragma unroll
  for (int i = 0; i < count * size_of(format) / 4; ++i) {
    if constexpr (format == Format::fp32) {
      words[i] = __float_as_uint(numbers[i]);
    } else {
      words[i] = pack(numbers[2 * i], numbers[2 * i + 1], format);
    }
  }
  return words;
}
/// The slots of two units.
template <Format format>
__device__ Packed<format, 8> pack(float4 one, float4 other) {
  return pack<format>(Floats<8>{one.x, one.y, one.z, one.w, other.x, other.y, other.z, other.w});
}

/// The i-th number.
template <Format format, int count>
__device__ float unpack(const Words<count>& words, int i) {
  if constexpr (format == Format::fp32) {
    return __uint_as_float(words[i]);
  } else {
    const float2 two = unpack(words[i / 2], format);
    return i % 2 == 0 ? two.x : two.y;
  }
}
/// The slots of the first or the second unit.
template <Format format>
__device__ float4 unpack_slots(const Packed<format, 8>& words, int unit) {
  const auto slot = [&](int i) { return unpack<format>(words, 4 * unit + i); };
  return {slot(0), slot(1), slot(2), slot(3)};
}

/// The i-th `count` words.
template <int count, int all>
__device__ Words<count> part_of(const Words<all>& words, int i) {
  Words<count> part;
#pragma unroll
  for (int j = 0; j < count; ++j) part[j] = words[i * count + j];
  return part;
}

/// One instruction moves at most 16 bytes. This calls `move(offset in bytes, words)` for each such piece.
template <int count, class Move>
__device__ void for_each_piece(const Words<count>& words, Move move) {
  constexpr int per_piece = count < 4 ? count : 4;
#pragma unroll
  for (int i = 0; i < count / per_piece; ++i) move(16 * i, part_of<per_piece>(words, i));
}

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline float pick(float4 v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

__device__ inline int max_over_warp(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, value);
#else
  for (int lanes = 16; lanes > 0; lanes /= 2) value = max(value, __shfl_xor_sync(~0U, value, lanes));
  return value;
#endif
}

/// The sum over the lanes of a warp that are a multiple of `first` and less than `end` apart.
template <int first, int end>
__device__ float4 sum_over_lanes(float4 v) {
#pragma unroll
  for (int lanes = first; lanes < end; lanes *= 2) {
    const auto other = [&](float value) { return __shfl_xor_sync(~0U, value, lanes); };
    v = v + float4{other(v.x), other(v.y), other(v.z), other(v.w)};
  }
  return v;
}

}  // namespace trainer::internal::cuda
