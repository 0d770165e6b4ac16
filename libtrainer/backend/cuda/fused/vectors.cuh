#pragma once

#include "formats.cuh"

// A few numbers that are loaded and stored as one.
namespace trainer::internal::cuda {

template <class T, int count>
struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Vector {
  T values[count];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }
};

template <int count>
using Floats = Vector<float, count>;
/// Of 16-bit numbers, two a word.
template <int count>
using Packed = Vector<std::uint32_t, count / 2>;

template <Format format, int count>
__device__ Packed<count> pack(const Floats<count>& numbers) {
  Packed<count> words;
#pragma unroll
  for (int i = 0; i < count; i += 2) words[i / 2] = pack(numbers[i], numbers[i + 1], format);
  return words;
}

/// The slots of two units.
template <Format format>
__device__ Packed<8> pack(float4 one, float4 other) {
  return pack<format>(Floats<8>{one.x, one.y, one.z, one.w, other.x, other.y, other.z, other.w});
}
template <Format format>
__device__ float4 unpack(const Packed<8>& words, int which) {
  const float2 low = unpack(words[2 * which], format), high = unpack(words[2 * which + 1], format);
  return {low.x, low.y, high.x, high.y};
}

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

template <int count>
__device__ float4 sum_of(const float4 (&terms)[count]) {
  float4 sum = terms[0];
#pragma unroll
  for (int i = 1; i < count; ++i) sum = sum + terms[i];
  return sum;
}
__device__ inline float pick(float4 v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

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
