#pragma once

#include "formats.cuh"
#include "fused/sweep.hpp"

namespace trainer::internal::cuda {

/// One unit of one direction of one sequence, and all that a sweep reads and writes for it.
///
/// Steps count along the direction, from the sequence's own end if that is the reverse one. So each sequence
/// has its real steps first, and what a kernel computes after them needs no masking, only no storing.
template <Cell cell, Format format>
struct Track {
  int sequence;  ///< May lie past the batch; `length` is then 0.
  int direction;
  int unit;
  int length;

  __device__ int time(int step) const { return direction == 1 && step < length ? length - 1 - step : step; }
  __device__ int row(const Sweep& sweep, int step) const { return time(step) * sweep.rows.batch + sequence; }
  /// In `gates` (by fours), `memory` and `previous_h`.
  __device__ std::int64_t index(const Sweep& sweep, int step) const {
    const auto& layer = sweep.weights;
    return std::int64_t{row(sweep, step)} * (layer.directions * layer.padded) +
           (direction * layer.padded + unit);
  }
  __device__ int feature(const Sweep& sweep) const { return direction * sweep.weights.hidden + unit; }
  __device__ bool is_visible(const Sweep& sweep) const {
    return sequence < sweep.rows.batch && unit < sweep.weights.hidden;
  }
  __device__ float dropout(const Sweep& sweep, int step) const {
    const DropoutMask& mask = sweep.mask;
    return mask.rate > 0 ? mask.factor(mask.row_key(time(step), sequence), feature(sweep)) : 1;
  }

  __device__ std::int64_t state_index(const Sweep& sweep) const {
    return (std::int64_t{direction} * sweep.rows.batch + sequence) * sweep.weights.hidden + unit;
  }
  __device__ float read(const Sweep& sweep, const float* state) const {
    return state != nullptr && is_visible(sweep) ? state[state_index(sweep)] : 0;
  }
  __device__ void write(const Sweep& sweep, float* state, float value) const {
    if (state != nullptr && is_visible(sweep)) state[state_index(sweep)] = value;
  }

  __device__ float bias(const Sweep& sweep, int slot) const {
    const int hidden = sweep.weights.hidden;
    const CellWeights<const float>& weights = sweep.weights.of_direction[direction];
    const auto of = [&](const float* biases, int gate) {
      return gate >= 0 && unit < hidden ? biases[gate * hidden + unit] : 0;
    };
    return of(weights.input_bias, input_gate(cell, slot)) +
           of(weights.recurrent_bias, recurrent_gate(cell, slot));
  }

  /// Returns the first memory.
  __device__ float begin(const ForwardSweep& sweep) const {
    const float h = read(sweep, sweep.h_0);
    if (length == 0) write(sweep, sweep.h_n, h);
    if (length > 0) keep_h(sweep, 0, h);
    return cell == Cell::lstm ? read(sweep, sweep.c_0) : h;
  }

  /// For a real step: `activations` and `h` are its results, and `before` the memory that it started from.
  __device__ void record(const ForwardSweep& sweep, int step, float4 activations, float before,
                         float h) const {
    output(sweep, step, h * dropout(sweep, step));
    if (step + 1 == length) write(sweep, sweep.h_n, h);
    if (sweep.memory == nullptr) return;
    const std::int64_t at = index(sweep, step);
    store4({sweep.gates, 0, format}, slots * at, activations);
    sweep.memory[at] = before;
    if (step + 1 < length) keep_h(sweep, step + 1, h);
  }

  /// For a step from `length` on.
  __device__ void record_padding(const ForwardSweep& sweep, int step) const {
    if (sequence >= sweep.rows.batch) return;
    output(sweep, step, 0);
    keep_h(sweep, step, 0);
  }

  __device__ const float* dy(const BackwardSweep& sweep, int step) const {
    return sweep.dy + row(sweep, step) * sweep.dy_stride + feature(sweep);
  }
  /// The part of h's gradient that doesn't come from the next step, given what dy() points to.
  __device__ float outer_gradient(const BackwardSweep& sweep, int step, float dy) const {
    const float of_output = unit < sweep.weights.hidden ? dy * dropout(sweep, step) : 0;
    return step + 1 == length ? of_output + read(sweep, sweep.dh_n) : of_output;
  }

  /// `dh` is what step 0 passed back through the recurrent weights.
  __device__ void end(const BackwardSweep& sweep, float dh, float dmemory) const {
    if (length == 0) dh = read(sweep, sweep.dh_n);
    write(sweep, sweep.dh_0, cell == Cell::lstm ? dh : dh + dmemory);
    write(sweep, sweep.dc_0, dmemory);
  }

 private:
  __device__ void output(const ForwardSweep& sweep, int step, float value) const {
    if (unit >= sweep.weights.hidden) return;
    const std::int64_t at = row(sweep, step) * sweep.y.stride + feature(sweep);
    store({sweep.y.data, 0, sweep.y.format == Format::fp32 ? Format::fp32 : format}, at, value);
  }
  __device__ void keep_h(const ForwardSweep& sweep, int step, float h) const {
    if (sweep.memory != nullptr) store({sweep.previous_h.data, 0, format}, index(sweep, step), h);
  }
};

}  // namespace trainer::internal::cuda
