// What a thread of a tensor-core sweep does, backward, for a few neighbouring units of one sequence: all but
// the GEMM with the transposed weights. Only advance() lies on the path from one step to the one before.
//
//   gates, memory, dy --prepare, adjust--> slopes --advance(dh)--> the slots' gradients, for the GEMM
//                                                        `--finish--> gates, and the biases' sums
//
// Past its sequence's end a thread loads zeros, so nothing flows there. As in forward_cells.cuh, all that is
// optional lies behind one branch, that of adjust().
#pragma once

#include "fused/cells.cuh"
#include "fused/prefetcher.cuh"
#include "fused/scaling.cuh"

namespace trainer::internal::cuda {

/// `threads` of these share one Storage.
template <Format format, int width, int depth, int threads>
class BackwardCells {
  /// dy comes in fp32 (wide), or in the sweep's 16 bits (narrow) from a caller whose tensors have those.
  union OutputGradient {
    Floats<width> wide;
    Packed<format, width> narrow;
  };
  template <int count>
  struct Inputs {
    Packed<format, 8> activations[width / 2][count];
    OutputGradient dy[count];
    Packed<format, width> before[count];

    __device__ Inputs<1> of(unsigned thread) const {
      Inputs<1> own{{}, {dy[thread]}, {before[thread]}};
#pragma unroll
      for (int i = 0; i < width / 2; ++i) own.activations[i][0] = activations[i][thread];
      return own;
    }
  };
  using Loader = Prefetcher<Inputs, depth, threads>;

 public:
  using Storage = typename Loader::Storage;

  /// `units` is the track of the first one. The sweep starts at `steps` - 1.
  __device__ BackwardCells(const BackwardSweep& sweep, const Track& units, int steps, Storage& storage,
                           unsigned thread)
      : sweep_(sweep),
        units_(units),
        loader_(storage, thread),
        mask_(sweep.mask),
        aligned_(is_aligned<width>(sweep, sweep.dy)),
        has_extras_(!aligned_ || sweep.mask.rate > 0 || sweep.resets != nullptr),
        loads_dy_(units.is_visible(sweep)),
        state_(units.state_cursor<width>(sweep, 0)),
        dy_(units.output_cursor(sweep, 0, sweep.dy.stride)),
        reset_(units.read_reset(sweep, steps - 1)) {
    state_.at += steps * state_.stride;
    dy_.at += steps * dy_.stride;
#pragma unroll 1
    for (int ahead = 1; ahead <= Loader::lookahead; ++ahead) {
      fetch(steps - ahead, ahead);
      if (!aligned_) fetch_dy_by_unit(steps - ahead, ahead);
      Loader::commit();
    }
  }

  __device__ Inputs<1> take_inputs(int step) const { return loader_.take(step); }

  /// Does what a step can before its gradient arrives. It follows finish() of the step after, even for the
  /// first of the sweep, and is harmless for step -1.
  template <class CellType>
  __device__ void prepare(CellType, int step, const Inputs<1>& inputs) {
#pragma unroll
    for (int j = 0; j < width; ++j)
      outer_[j] = dy_is_narrow() ? unpack<format>(inputs.dy[0].narrow, j) : inputs.dy[0].wide[j];
    const Packed<format, width> before = inputs.before[0];
#pragma unroll
    for (int j = 0; j < width; j += 2) {
      const Packed<format, 8> words = inputs.activations[j / 2][0];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        slopes_[j + i] =
            CellType::slopes(CellType::template guards<decode_gate>(unpack_slots<format>(words, i)),
                             unpack<format>(before, j + i));
        ptx::materialise(slopes_[j + i].of_slots);
        ptx::materialise(slopes_[j + i].memory_from_h);
      }
    }
    fetch(step - Loader::lookahead, Loader::lookahead);
  }

  /// The first step from this one down that has something to adjust in a sequence of that length, or -1.
  __device__ int next_special(int step, int length) const {
    return has_extras_ ? step : has_final_gradient() && step + 1 >= length ? length - 1 : -1;
  }

  /// Follows prepare(), for all that is optional.
  __device__ void adjust(int step) {
    const bool is_last = step + 1 == units_.length && has_final_gradient();
    if (is_last || has_extras_) [[unlikely]] {
      if (!aligned_) fetch_dy_by_unit(step - Loader::lookahead, Loader::lookahead);
      outer_ = units_.dropped(sweep_, mask_, step, outer_);
      take_reset(step);
      if (is_last) {
#pragma unroll
        for (int j = 0; j < width; ++j) {
          outer_[j] += units_.beside(j).read(sweep_, sweep_.dh_n);
          dmemory_[j] = units_.beside(j).read(sweep_, sweep_.dc_n);
        }
      }
    }
  }

  /// A thread calls this once a step, after adjust() of all its cells.
  static __device__ void commit_loads() { Loader::commit(); }

  /// Takes what the next step passed back through the recurrent weights.
  template <class CellType>
  __device__ void advance(CellType, const Floats<width>& dh) {
#pragma unroll
    for (int j = 0; j < width; ++j)
      gradients_[j] = step_backward<CellType>(slopes_[j], fmaf(dh[j], receives_, outer_[j]), dmemory_[j]);
  }

  /// The largest magnitude among the slots' gradients.
  __device__ float largest() const {
    float found = 0;
#pragma unroll
    for (int i = 0; i < width * slots; ++i)
      found = fmaxf(found, fabsf(pick(gradients_[i / slots], i % slots)));
    return found;
  }
  /// Those of the i-th pair of units, as they enter the MMAs.
  __device__ Words<4> operand(int i, Scale<format> scale) const {
    return pack<operand_format(format)>(scale.up(gradients_[2 * i]), scale.up(gradients_[2 * i + 1]));
  }

  __device__ void finish(int step) {
#pragma unroll
    for (int i = 0; i < width / 2; ++i)
      ptx::st_if(step < units_.length, gates_at<format, width>(sweep_, state_.at, i),
                 pack<format>(gradients_[2 * i], gradients_[2 * i + 1]));
#pragma unroll
    for (int j = 0; j < width; ++j) bias_sums_[j] = bias_sums_[j] + gradients_[j];
    state_.at -= state_.stride;
    dy_.at -= dy_.stride;
  }

  /// Stores the first state's gradient, given what step 0 passed back through the recurrent weights.
  __device__ void end(const Floats<width>& dh) const {
    if (sweep_.dh_0 == nullptr && sweep_.dc_0 == nullptr) return;
#pragma unroll
    for (int j = 0; j < width; ++j) {
      const Track unit = units_.beside(j);
      const float dmemory = unit.length > 0 ? dmemory_[j] : unit.read(sweep_, sweep_.dc_n);
      unit.end(sweep_, passes_back_ ? dh[j] : 0, {dmemory, unit.read(sweep_, sweep_.dh_n)});
    }
  }

  /// Unit j's gradients, summed over the steps.
  __device__ float4 bias_sum(int j) const { return bias_sums_[j]; }
  /// Stores a sum of those over some sequences, as part `part` of the sum over the batch.
  __device__ void store_bias_part(unsigned part, int j, float4 sum) const {
    if (units_.unit < sweep_.weights.padded)
      reinterpret_cast<float4*>(sweep_.bias_sums)[units_.beside(j).index_in(sweep_, part)] = sum;
  }

 private:
  __device__ bool has_final_gradient() const { return sweep_.dh_n != nullptr || sweep_.dc_n != nullptr; }
  __device__ bool is_real(int step) const { return static_cast<unsigned>(step) < units_.length; }
  __device__ const Packed<format, width>* memory_at(unsigned at) const {
    return static_cast<const Packed<format, width>*>(sweep_.memory) + at;
  }
  __device__ bool dy_is_narrow() const { return format != Format::fp32 && sweep_.dy.format != Format::fp32; }
  template <class T>
  __device__ const T* dy_ahead(int ahead) const {
    const std::size_t bytes = std::size_t{dy_.at - ahead * dy_.stride} * (dy_is_narrow() ? 2U : 4U);
    return reinterpret_cast<const T*>(static_cast<const std::byte*>(sweep_.dy.data) + bytes);
  }

  /// The step lies `ahead` of the cursors.
  __device__ void fetch(int step, int ahead) {
    auto& to = loader_.stage(step);
    const unsigned thread = loader_.thread;
    const unsigned at = state_.at - ahead * state_.stride;
#pragma unroll
    for (int i = 0; i < width / 2; ++i)
      Loader::load(is_real(step), to.activations[i][thread], gates_at<format, width>(sweep_, at, i));
    Loader::load(is_real(step), to.before[thread], memory_at(at));
    const bool has_dy = is_real(step) && loads_dy_;
    Loader::load(has_dy, to.dy[thread].wide, dy_ahead<Floats<width>>(ahead), aligned_ && !dy_is_narrow());
    if constexpr (format != Format::fp32)
      Loader::load(has_dy, to.dy[thread].narrow, dy_ahead<Packed<format, width>>(ahead), dy_is_narrow());
    if constexpr (depth == 0) {
      const bool later_is_real = is_real(step - l2_lookahead);
      ptx::prefetch_l2_if(later_is_real,
                          gates_at<format, width>(sweep_, at - l2_lookahead * state_.stride, at % 2));
      ptx::prefetch_l2_if(later_is_real, memory_at(at - l2_lookahead * state_.stride));
      ptx::prefetch_l2_if(later_is_real && loads_dy_, dy_ahead<void>(ahead + l2_lookahead));
    }
  }
  __device__ void fetch_dy_by_unit(int step, int ahead) {
#pragma unroll
    for (int j = 0; j < width; ++j) {
      Loader::load(is_real(step) && units_.beside(j).is_visible(sweep_),
                   loader_.stage(step).dy[loader_.thread].wide[j], dy_ahead<float>(ahead) + j);
    }
  }

  /// Applies the step's flag, and loads that of the step before.
  __device__ void take_reset(int step) {
    receives_ = passes_back_ ? 1 : 0;
    passes_back_ = reset_ == 0;
#pragma unroll
    for (int j = 0; j < width; ++j) slopes_[j].memory_kept = passes_back_ ? slopes_[j].memory_kept : 0;
    reset_ = units_.read_reset(sweep_, step - 1);
  }

  const BackwardSweep& sweep_;
  Track units_;
  Loader loader_;
  LoadedMask mask_;
  bool aligned_;
  bool has_extras_;
  bool loads_dy_;
  Cursor state_;
  Cursor dy_;
  std::int32_t reset_;
  bool passes_back_ = true;  ///< False if the state was zeroed on its way into the step.
  float receives_ = 1;       ///< 0 if it was on its way out.
  Floats<width> outer_;      ///< The part of dh that doesn't come from the next step.
  Slopes slopes_[width];
  float4 gradients_[width] = {};
  float4 bias_sums_[width] = {};
  Floats<width> dmemory_{};
};

}  // namespace trainer::internal::cuda
