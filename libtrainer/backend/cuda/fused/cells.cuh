#pragma once

#include "internal/recurrent_engine.hpp"

// One step of one unit, forward and backward. A float4 holds the four slots.
namespace trainer::internal::cuda {

/// One instruction each, good to the 11 bits of a 16-bit operand.
struct FastMath {
  static __device__ float tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static __device__ float sigmoid(float x) { return 0.5F * tanh(0.5F * x) + 0.5F; }
};

/// Good to about 1e-6, with no branch.
struct PreciseMath {
  static __device__ float sigmoid(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(-1.44269504F * x));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + x));
    return x;
  }
  static __device__ float tanh(float x) {
    const float square = x * x;  // near 0, the subtraction below would cancel
    const float series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
    const float general = 2 * sigmoid(2 * x) - 1;
    return square < 0.04F ? series : general;
  }
};

/// A step's backward pass is linear in the gradients that arrive. These are its coefficients, which can be
/// worked out while waiting for them.
struct Slopes {
  float4 of_slots;
  float memory_from_h;
  float memory_kept;
};

template <Cell cell, class Math>
struct CellStep {
  /// Turns the slots into what backward needs, advances `memory` (c, or a GRU's h), and returns h.
  static __device__ float forward(float4& v, float& memory) {
    v.x = Math::sigmoid(v.x);
    v.y = Math::sigmoid(v.y);
    if constexpr (cell == Cell::lstm) {
      v.z = Math::tanh(v.z);
      v.w = Math::sigmoid(v.w);
      memory = v.y * memory + v.x * v.z;
      return v.w * Math::tanh(memory);
    } else {
      v.z = Math::tanh(v.z + v.x * v.w);
      memory = v.z + v.y * (memory - v.z);
      return memory;
    }
  }

  /// From what forward left, and the memory before the step.
  static __device__ Slopes slopes(float4 v, float before) {
    if constexpr (cell == Cell::lstm) {
      const auto [i, f, g, o] = v;
      const float squashed = Math::tanh(f * before + i * g);
      return {{g * i * (1 - i), before * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)},
              o * (1 - squashed * squashed),
              f};
    } else {
      const auto [r, z, n, from_h] = v;
      const float of_n = (1 - z) * (1 - n * n);
      return {{of_n * from_h * r * (1 - r), (before - n) * z * (1 - z), of_n, of_n * r}, 1, z};
    }
  }

  /// Returns the gradients of the slots, and moves that of the memory one step back.
  static __device__ float4 backward(const Slopes& slopes, float dh, float& dmemory) {
    const float d = dmemory + dh * slopes.memory_from_h;
    dmemory = d * slopes.memory_kept;
    const float4 s = slopes.of_slots;
    return {d * s.x, d * s.y, d * s.z, (cell == Cell::lstm ? dh : d) * s.w};
  }
};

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

}  // namespace trainer::internal::cuda
