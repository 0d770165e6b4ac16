// Where a unit of a sequence lies in the arrays of a sweep, at each step. A row is one time step of one
// sequence, and the rows of a time step lie together:
//
//   row time * batch + sequence   | direction 0: unit 0, unit 1, ... | direction 1: unit 0, unit 1, ... |
#pragma once

#include "fused/sweep.hpp"
#include "fused/vectors.cuh"

namespace trainer::internal::cuda {

/// What a unit takes from one step to the next. Forward: c (a GRU's h), and h. Backward: the gradient of the
/// first, and that of the final h, which joins in at the sequence's last step.
struct alignas(8) Carry {
  float memory;
  float h;
};

/// A place in an array that moves by `stride` each step, modulo 2^32.
struct Cursor {
  unsigned at;
  unsigned stride;
};

/// The slots of a thread's i-th pair of units, where its state's cursor is `at`.
template <Format format, int width>
__device__ Packed<format, 8>* gates_at(const Sweep& sweep, unsigned at, int i = 0) {
  auto* pairs = static_cast<Packed<format, 8>*>(sweep.gates);
  return width == 2 ? pairs + at : pairs + (2 * at - at % 4) + 4 * i;  // see LayerWeights::interleaved
}

/// Whether each `width` neighbouring units of y, or of dy, can be accessed as one.
template <int width>
__device__ bool is_aligned(const Sweep& sweep, const Matrix& output) {
  return sweep.weights.hidden % width == 0 && output.stride % width == 0 &&
         (reinterpret_cast<std::uintptr_t>(output.data) & (width * size_of(output.format) - 1)) == 0;
}

/// A sweep's dropout mask with its step's inputs in registers.
class LoadedMask {
 public:
  __device__ explicit LoadedMask(const DropoutMask& mask)
      : mask_(mask), inputs_(mask.rate > 0 ? *mask.inputs : StepInputs{}) {}

  /// From that feature on.
  template <int count>
  __device__ Floats<count> applied(Floats<count> values, int time, int sequence, int feature) const {
    DropoutMask local = mask_;
    local.inputs = &inputs_;
    if (local.rate > 0) {
      const std::uint64_t key = local.row_key(time, sequence);
#pragma unroll
      for (int i = 0; i < count; ++i) values[i] *= local.factor(key, feature + i);
    }
    return values;
  }

 private:
  const DropoutMask& mask_;
  StepInputs inputs_;
};

/// One unit of one direction of one sequence, and where it lies in a sweep's arrays.
///
/// Steps count along the direction, from the sequence's own end if that is the reverse one. So each sequence
/// has its real steps first, and what a kernel computes after them needs no masking, only no storing.
struct Track {
  int sequence;  ///< May lie past the batch; `length` is then 0.
  int direction;
  int unit;
  int length;

  __device__ Track beside(int units) const { return {sequence, direction, unit + units, length}; }
  __device__ bool runs_down(int step) const { return direction == 1 && step < length; }
  __device__ int time(int step) const { return runs_down(step) ? length - 1 - step : step; }
  __device__ unsigned row(const Sweep& sweep, int step) const {
    return time(step) * sweep.rows.batch + sequence;
  }
  /// In `gates` (by fours) and `memory`. With 64 bits, addresses would be most of a step's
  /// work.
  __device__ unsigned index(const Sweep& sweep, int step) const { return index_in(sweep, row(sweep, step)); }
  /// The same for a real step. These lie evenly, so a loop needs one instruction for each.
  __device__ unsigned real_index(const Sweep& sweep, int step) const {
    const unsigned first = index(sweep, 0);
    return first + step * (index_in(sweep, row(sweep, 0) + row_stride(sweep)) - first);
  }
  __device__ unsigned row_stride(const Sweep& sweep) const {
    return direction == 1 ? -sweep.rows.batch : sweep.rows.batch;
  }
  __device__ unsigned index_in(const Sweep& sweep, unsigned row) const {
    const auto& layer = sweep.weights;
    return row * (layer.directions * layer.padded) + (direction * layer.padded + unit);
  }
  /// For the rows from that step on, as far as they are all real or all padding, in an array with rows of
  /// that length.
  __device__ Cursor cursor(const Sweep& sweep, int step, unsigned row_length, unsigned column) const {
    const unsigned stride = sweep.rows.batch * row_length;
    return {row(sweep, step) * row_length + column, runs_down(step) ? -stride : stride};
  }
  /// These two count groups of `width` units, the first in `gates` and `memory`.
  template <int width>
  __device__ Cursor state_cursor(const Sweep& sweep, int step) const {
    return cursor(sweep, step, sweep.weights.directions * sweep.weights.padded / width,
                  index_in(sweep, 0) / width);
  }
  template <int width>
  __device__ Cursor previous_h_cursor(const ForwardSweep& sweep, int step) const {
    return cursor(sweep, step, sweep.previous_h_stride / width,
                  (direction * sweep.previous_h_step + unit) / width);
  }
  /// Counts the elements of y or dy.
  __device__ Cursor output_cursor(const Sweep& sweep, int step, unsigned row_elements) const {
    return cursor(sweep, step, row_elements, feature(sweep));
  }
  __device__ int feature(const Sweep& sweep) const { return direction * sweep.weights.hidden + unit; }
  __device__ bool is_visible(const Sweep& sweep) const {
    return sequence < sweep.rows.batch && unit < sweep.weights.hidden;
  }
  /// For this unit and those beside it.
  template <int count>
  __device__ Floats<count> dropped(const Sweep& sweep, const LoadedMask& mask, int step,
                                   const Floats<count>& values) const {
    return mask.applied(values, time(step), sequence, feature(sweep));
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

  /// With both biases; zeros for a unit that the arrays don't have.
  __device__ float4 biases(const ForwardSweep& sweep) const {
    return unit < sweep.weights.padded ? sweep.biases[direction * sweep.weights.padded + unit] : float4{};
  }

  /// Not 0 if the state is zeroed on its way into the step.
  __device__ std::int32_t read_reset(const Sweep& sweep, int step) const {
    if (sweep.resets == nullptr || step < direction || step >= length) return 0;
    return sweep.resets[(direction == 1 ? length - step : step) * sweep.rows.batch + sequence];
  }

  __device__ Carry begin(const ForwardSweep& sweep) const {
    if (read_reset(sweep, 0) != 0) return {};
    const float h = read(sweep, sweep.h_0);
    return {sweep.weights.cell == Cell::lstm ? read(sweep, sweep.c_0) : h, h};
  }

  __device__ void end(const ForwardSweep& sweep, Carry last) const {
    write(sweep, sweep.h_n, last.h);
    write(sweep, sweep.c_n, last.memory);
  }

  /// Of a real step, if it is in fp32.
  __device__ const float* dy(const BackwardSweep& sweep, int step) const {
    const auto stride = static_cast<unsigned>(sweep.dy.stride);
    return static_cast<const float*>(sweep.dy.data) +
           (row(sweep, 0) * stride + feature(sweep) + step * (row_stride(sweep) * stride));
  }

  /// `dh` is what step 0 passed back through the recurrent weights.
  __device__ void end(const BackwardSweep& sweep, float dh, Carry carry) const {
    if (length == 0) dh = carry.h;
    write(sweep, sweep.dh_0, sweep.weights.cell == Cell::lstm ? dh : dh + carry.memory);
    write(sweep, sweep.dc_0, carry.memory);
  }
};

}  // namespace trainer::internal::cuda
