// The arithmetic of one step of one unit, forward and backward. A float4 holds the unit's four slots:
//
//   LSTM  i f g o      c = f c + i g,  h = o tanh c
//   GRU   r z n n_h    n = tanh(n + r n_h),  h = n + z (h - n)
#pragma once

#include "internal/recurrent_engine.hpp"

namespace trainer::internal::cuda {

/// Good to about 1e-6, with no branch.
struct PreciseMath {
  static __device__ float sigmoid(float x, float steepness = 1) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(-1.44269504F * steepness * x));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + x));
    return x;
  }
  static __device__ float tanh(float x) { return either(true, x); }
  /// tanh or the sigmoid, by the same instructions, for lanes that differ in which they need.
  static __device__ float either(bool is_tanh, float x) {
    const float square = x * x;  // near 0, the subtraction below would cancel
    const float series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
    const float general = fmaf(sigmoid(x, is_tanh ? 2 : 1), is_tanh ? 2 : 1, is_tanh ? -1 : 0);
    return is_tanh && square < 0.04F ? series : general;
  }
};

/// One instruction each, good to the 11 bits of a 16-bit operand.
struct FastMath {
  static __device__ float tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static __device__ float sigmoid(float x) { return 0.5F * tanh(0.5F * x) + 0.5F; }
};

// A long memory is a gate very near 0 or 1, and what matters is its distance from there: in 16 bits 0.999
// would be 1. So a gate above a half is stored less one, as a small negative number. The anchor lies just
// above 1, which keeps a gate of exactly 1 apart from one of 0.
constexpr float gate_anchor = 1 + 0x1p-23F;
__device__ inline float encode_gate(float gate) { return gate > 0.5F ? gate - gate_anchor : gate; }
__device__ inline float decode_gate(float stored) { return stored < 0 ? stored + gate_anchor : stored; }

/// A step's backward pass is linear in the gradients that arrive. These are its coefficients, which can be
/// worked out while waiting for them.
struct Slopes {
  float4 of_slots;
  float memory_from_h;
  float memory_kept;
};

// In each cell:
//   squash        applies the functions that take one slot each
//   squash_slot   is the same for a thread that has only one slot
//   combine       finishes the activations, advances `memory` (c, or a GRU's h), and returns h
//   slopes        takes the activations, and the memory before the step
//   guards        applies a function to the gates that guard the memory
//
// An error in such a gate compounds over the steps, so those are always precise.

template <class Math>
struct LstmCell {
  static constexpr Cell cell = Cell::lstm;

  static __device__ float4 squash(float4 v) {
    return {PreciseMath::sigmoid(v.x), PreciseMath::sigmoid(v.y), Math::tanh(v.z), Math::sigmoid(v.w)};
  }
  static __device__ float squash_slot(int slot, float x) { return Math::either(slot == 2, x); }
  static __device__ float combine(float4& v, float& memory) {
    memory = v.y * memory + v.x * v.z;
    return v.w * Math::tanh(memory);
  }
  static __device__ Slopes slopes(float4 v, float before) {
    const auto [i, f, g, o] = v;
    const float squashed = Math::tanh(f * before + i * g);
    return {{g * i * (1 - i), before * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)},
            o * (1 - squashed * squashed),
            f};
  }
  template <float (*function)(float)>
  static __device__ float4 guards(float4 v) {
    return {function(v.x), function(v.y), v.z, v.w};
  }
};

template <class Math>
struct GruCell {
  static constexpr Cell cell = Cell::gru;

  static __device__ float4 squash(float4 v) {
    return {Math::sigmoid(v.x), PreciseMath::sigmoid(v.y), v.z, v.w};
  }
  static __device__ float squash_slot(int slot, float x) {
    const float gate = Math::sigmoid(x);
    return slot < 2 ? gate : x;
  }
  static __device__ float combine(float4& v, float& memory) {
    v.z = Math::tanh(v.z + v.x * v.w);
    return memory = v.z + v.y * (memory - v.z);
  }
  static __device__ Slopes slopes(float4 v, float before) {
    const auto [r, z, n, from_h] = v;
    const float of_n = (1 - z) * (1 - n * n);
    return {{of_n * from_h * r * (1 - r), (before - n) * z * (1 - z), of_n, of_n * r}, 1, z};
  }
  template <float (*function)(float)>
  static __device__ float4 guards(float4 v) {
    return {v.x, function(v.y), v.z, v.w};
  }
};

/// Calls `work` with the cell's struct, so that one kernel serves both cells.
template <class Math, class Work>
__device__ void with_cell(Cell cell, Work work) {
  if (cell == Cell::lstm) {
    work(LstmCell<Math>{});
  } else {
    work(GruCell<Math>{});
  }
}

/// Returns the gradients of the slots, and moves that of the memory one step back.
template <class CellType>
__device__ float4 step_backward(const Slopes& slopes, float dh, float& dmemory) {
  const float d = dmemory + dh * slopes.memory_from_h;
  dmemory = d * slopes.memory_kept;
  const float4 s = slopes.of_slots;
  return {d * s.x, d * s.y, d * s.z, (CellType::cell == Cell::lstm ? dh : d) * s.w};
}

}  // namespace trainer::internal::cuda
