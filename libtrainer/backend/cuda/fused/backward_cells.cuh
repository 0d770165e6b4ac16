// What a thread of a tensor-core sweep does, backward, for a few neighbouring units of one sequence: all but
// the GEMM with the transposed weights. Only advance() lies on the path from one step to the one before.
//
//   gates, memory, dy --prepare--> slopes --advance(dh)--> the slots' gradients, for the GEMM
//                                                `--finish--> the same to gates, and their sum for the biases
//
// Past its sequence's end a thread loads zeros, so nothing flows there.
#pragma once

#include "fused/cells.cuh"
#include "fused/prefetcher.cuh"
#include "fused/track.cuh"

namespace trainer::internal::cuda {

/// `threads` of these share one Storage.
template <Format format, int width, int depth, int threads>
class BackwardCells {
  template <int count>
  struct Inputs {
    Packed<8> activations[width / 2][count];
    Floats<width> dy[count];
    Packed<width> before[count];
  };
  using Loader = Prefetcher<Inputs, depth, threads>;

 public:
  using Storage = typename Loader::Storage;
  /// The gradients of two units' slots in each.
  using Gradients = Vector<Packed<8>, width / 2>;

  /// `units` is the track of the first one. The sweep starts at `steps` - 1.
  __device__ BackwardCells(const BackwardSweep& sweep, const Track& units, int steps, Storage& storage,
                           unsigned thread)
      : sweep_(sweep),
        units_(units),
        loader_(storage, thread),
        mask_(sweep.mask),
        aligned_(is_aligned<width>(sweep, Matrix::of(sweep.dy, sweep.dy_stride))),
        has_extras_(sweep.mask.rate > 0 || sweep.resets != nullptr),
        loads_dy_(units.is_visible(sweep)),
        state_(units.state_cursor<width>(sweep, 0)),
        dy_(units.output_cursor(sweep, 0, sweep.dy_stride)),
        reset_(units.read_reset(sweep, steps - 1)) {
    state_.at += (steps - 1) * state_.stride;
    dy_.at += (steps - 1) * dy_.stride;
#pragma unroll 1
    for (int ahead = 0; ahead < Loader::lookahead; ++ahead) fetch(steps - 1 - ahead, ahead);
  }

  /// Does what a step can before its gradient arrives.
  template <class CellType>
  __device__ void prepare(CellType, int step) {
    Loader::wait();
    const auto& inputs = loader_.stage(step);
    outer_ = inputs.dy[loader_.thread];
    const Packed<width> before = inputs.before[loader_.thread];
#pragma unroll
    for (int j = 0; j < width; j += 2) {
      const Packed<8> words = inputs.activations[j / 2][loader_.thread];
      const float2 memory = unpack(before[j / 2], format);
      slopes_[j] =
          CellType::slopes(CellType::template guards<decode_gate>(unpack<format>(words, 0)), memory.x);
      slopes_[j + 1] =
          CellType::slopes(CellType::template guards<decode_gate>(unpack<format>(words, 1)), memory.y);
    }
    if (has_extras_) [[unlikely]] {
      outer_ = units_.dropped(sweep_, mask_, step, outer_);
      take_reset(step);
    }
    if constexpr (depth == 0) fetch(step - 1, 1);
    if (step + 1 == units_.length && (sweep_.dh_n != nullptr || sweep_.dc_n != nullptr)) [[unlikely]] {
#pragma unroll
      for (int j = 0; j < width; ++j) {
        outer_[j] += units_.beside(j).read(sweep_, sweep_.dh_n);
        dmemory_[j] = units_.beside(j).read(sweep_, sweep_.dc_n);
      }
    }
#pragma unroll
    for (int j = 0; j < width; ++j) {
      materialise(slopes_[j].of_slots);
      materialise(slopes_[j].memory_from_h);
    }
  }

  /// Takes what the next step passed back through the recurrent weights.
  template <class CellType>
  __device__ Gradients advance(CellType, const Floats<width>& dh) {
#pragma unroll
    for (int j = 0; j < width; ++j)
      gradients_[j] = step_backward<CellType>(slopes_[j], fmaf(dh[j], receives_, outer_[j]), dmemory_[j]);
#pragma unroll
    for (int i = 0; i < width / 2; ++i) words_[i] = pack<format>(gradients_[2 * i], gradients_[2 * i + 1]);
    return words_;
  }

  __device__ void finish(int step) {
#pragma unroll
    for (int i = 0; i < width / 2; ++i)
      ptx::st_if(step < units_.length, gates_at<width>(sweep_, state_.at, i), words_[i]);
#pragma unroll
    for (int j = 0; j < width; ++j) bias_sums_[j] = bias_sums_[j] + gradients_[j];
    if constexpr (depth > 0) fetch(step - depth, depth);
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
  /// Where it goes, as part `part` of the sum over the batch.
  __device__ float4& bias_part(unsigned part, int j) const {
    return reinterpret_cast<float4*>(sweep_.bias_sums)[units_.beside(j).index_in(sweep_, part)];
  }

 private:
  __device__ bool is_real(int step) const { return static_cast<unsigned>(step) < units_.length; }
  __device__ const Packed<width>* memory_at(unsigned at) const {
    return static_cast<const Packed<width>*>(sweep_.memory) + at;
  }
  __device__ const float* dy_ahead(int ahead) const { return sweep_.dy + (dy_.at - ahead * dy_.stride); }

  /// The step lies `ahead` of the cursors.
  __device__ void fetch(int step, int ahead) {
    auto& to = loader_.stage(step);
    const unsigned thread = loader_.thread;
    const unsigned at = state_.at - ahead * state_.stride;
#pragma unroll
    for (int i = 0; i < width / 2; ++i)
      Loader::load(is_real(step), to.activations[i][thread], gates_at<width>(sweep_, at, i));
    Loader::load(is_real(step), to.before[thread], memory_at(at));
    if (aligned_) {
      Loader::load(is_real(step) && loads_dy_, to.dy[thread],
                   reinterpret_cast<const Floats<width>*>(dy_ahead(ahead)));
    } else {
#pragma unroll
      for (int j = 0; j < width; ++j)
        Loader::load(is_real(step) && units_.beside(j).is_visible(sweep_), to.dy[thread][j],
                     dy_ahead(ahead) + j);
    }
    if constexpr (depth == 0) {
      const bool later_is_real = is_real(step - l2_lookahead);
      ptx::prefetch_l2_if(later_is_real, gates_at<width>(sweep_, at - l2_lookahead * state_.stride, at % 2));
      ptx::prefetch_l2_if(later_is_real, memory_at(at - l2_lookahead * state_.stride));
      ptx::prefetch_l2_if(later_is_real && loads_dy_, dy_ahead(ahead + l2_lookahead));
    }
    Loader::commit();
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
  float4 gradients_[width];
  Gradients words_;
  float4 bias_sums_[width] = {};
  Floats<width> dmemory_{};
};

}  // namespace trainer::internal::cuda
