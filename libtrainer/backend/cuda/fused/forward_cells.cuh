// What a thread of a tensor-core sweep does, forward, for a few neighbouring units of one sequence: all but
// the GEMM with h. Only advance() lies on the path from one step to the next.
//
//   gates --prefetch--> slots --advance(sums)--> h for the next step
//                                   `--finish--> activations to gates, h to y, state to memory
//
// A warp has its scheduler nearly to itself, so each instruction costs its full latency. Hence positions run
// along with the steps, accesses are predicated, and all that is optional lies behind one branch.
#pragma once

#include "fused/cells.cuh"
#include "fused/prefetcher.cuh"
#include "fused/track.cuh"

namespace trainer::internal::cuda {

/// `threads` of these share one Storage.
template <Format format, int width, int depth, int threads>
class ForwardCells {
  template <int count>
  struct Inputs {
    Packed<8> gates[width / 2][count];
  };
  using Loader = Prefetcher<Inputs, depth, threads>;

 public:
  using Storage = typename Loader::Storage;

  /// `units` is the track of the first one.
  __device__ ForwardCells(const ForwardSweep& sweep, const Track& units, Storage& storage, unsigned thread)
      : sweep_(sweep),
        units_(units),
        loader_(storage, thread),
        mask_(sweep.mask),
        aligned_(is_aligned<width>(sweep, sweep.y)),
        has_extras_(!aligned_ || sweep.mask.rate > 0 || sweep.resets != nullptr),
        stores_y_(aligned_ && units.is_visible(sweep)),
        kept_steps_(sweep.memory != nullptr && units.sequence < sweep.rows.batch ? sweep.rows.steps : 0) {
    move_to(0);
#pragma unroll 1
    for (int step = 0; step < Loader::lookahead; ++step) fetch(step, step);
#pragma unroll
    for (int j = 0; j < width; ++j) {
      const Carry first = units.beside(j).begin(sweep);
      memory_[j] = first.memory;
      h_[j] = first.h;
    }
    if (units.length == 0) store_final_state();
    passes_ = units.length > 0 ? ~0U : 0;
    store_state(0);
    reset_ = units.read_reset(sweep, 1);
    begin(0);
    if (has_extras_) take_reset(0);
  }

  /// Before the first advance().
  __device__ Floats<width> first_h() const { return h_; }

  /// Takes each unit's recurrent sums with the biases, and returns the step's h.
  template <class CellType>
  __device__ Floats<width> advance(CellType, const float4 (&sums)[width]) {
#pragma unroll
    for (int j = 0; j < width; ++j) {
      slots_[j] = slots_[j] + sums[j];
      h_[j] = CellType::forward(slots_[j], memory_[j]);
    }
    return h_;
  }

  /// What enters the next step of the state that has advanced: zeros after a reset, or past the sequence's
  /// end.
  __device__ Packed<width> passed_on(const Floats<width>& state) const {
    Packed<width> words = pack<format>(state);
#pragma unroll
    for (int i = 0; i < width / 2; ++i) words[i] &= passes_;
    return words;
  }

  /// Stores the results of the step that has advanced, and gets ready for the next.
  template <class CellType>
  __device__ void finish(CellType, int step) {
    const bool real = step < units_.length;
#pragma unroll
    for (int j = 0; j < width; j += 2) {
      ptx::st_if(real && kept_steps_ > 0, gates_at<width>(sweep_, state_.at, j / 2),
                 pack<format>(CellType::template guards<encode_gate>(slots_[j]),
                              CellType::template guards<encode_gate>(slots_[j + 1])));
    }
    Floats<width> y;
#pragma unroll
    for (int j = 0; j < width; ++j) y[j] = real ? h_[j] : 0;
    const unsigned y_at = y_.at;

    state_.at += state_.stride;
    y_.at += y_.stride;
    if (step + 1 == units_.length) [[unlikely]] {
      store_final_state();
      move_to(step + 1);
    }
    store_state(step + 1);
    const bool was_reset = passes_ == 0;
    begin(step + 1);

    if (has_extras_) [[unlikely]] {
      y = units_.dropped(sweep_, mask_, step, y);
      if (!aligned_) store_output_by_unit(y_at, y);
      if (was_reset) memory_ = {};
      take_reset(step + 1);
    }
    store_output(y_at, y);
  }

  /// Fills the steps from `first` on, which lie past the longest sequence of the block.
  __device__ void pad(int first) {
    passes_ = 0;
#pragma unroll 1
    for (int step = first; step < sweep_.rows.steps; ++step, state_.at += state_.stride, y_.at += y_.stride) {
      store_state(step);
      store_output(y_.at, {});
      if (!aligned_) store_output_by_unit(y_.at, {});
    }
  }

 private:
  /// The reverse direction runs down its real rows, and then up its padding.
  __device__ void move_to(int step) {
    state_ = units_.state_cursor<width>(sweep_, step);
    y_ = units_.output_cursor(sweep_, step, sweep_.y.stride);
  }

  /// The step lies `ahead` of the cursor.
  __device__ void fetch(int step, int ahead) {
    auto& to = loader_.stage(step);
    const unsigned at = state_.at + ahead * state_.stride;
#pragma unroll
    for (int i = 0; i < width / 2; ++i)
      Loader::load(step < units_.length, to.gates[i][loader_.thread], gates_at<width>(sweep_, at, i));
    if constexpr (depth == 0) {
      ptx::prefetch_l2_if(step + l2_lookahead < units_.length,
                          gates_at<width>(sweep_, at + l2_lookahead * state_.stride, at % 2));
    }
    Loader::commit();
  }

  __device__ void begin(int step) {
    Loader::wait();
    const auto& inputs = loader_.stage(step);
#pragma unroll
    for (int j = 0; j < width; j += 2) {
      const Packed<8> words = inputs.gates[j / 2][loader_.thread];
      materialise(slots_[j] = unpack<format>(words, 0));
      materialise(slots_[j + 1] = unpack<format>(words, 1));
    }
    passes_ = step + 1 < units_.length ? ~0U : 0;
    fetch(step + Loader::lookahead, Loader::lookahead);
  }

  /// Applies the flag that follows the step, and loads the next one.
  __device__ void take_reset(int step) {
    if (reset_ != 0) passes_ = 0;
    reset_ = units_.read_reset(sweep_, step + 2);
  }

  /// What a step starts from, for backward.
  __device__ void store_state(int step) const {
    Floats<width> memory = memory_;
    if constexpr (format == Format::fp16) {  // an infinite c would make its slopes NaN, where they are 0
#pragma unroll
      for (int j = 0; j < width; ++j) memory[j] = fminf(fmaxf(memory[j], -65504), 65504);
    }
    ptx::st_if(step < kept_steps_, static_cast<Packed<width>*>(sweep_.memory) + state_.at, passed_on(memory));
    ptx::st_if(step < kept_steps_ && sweep_.previous_h != nullptr,
               static_cast<Packed<width>*>(sweep_.previous_h) + state_.at, passed_on(h_));
  }

  __device__ void store_output(unsigned at, const Floats<width>& y) const {
    const bool wide = sweep_.y.format == Format::fp32;
    ptx::st_if(stores_y_ && wide, static_cast<float*>(sweep_.y.data) + at, y);
    ptx::st_if(stores_y_ && !wide, static_cast<std::uint16_t*>(sweep_.y.data) + at, pack<format>(y));
  }
  __device__ void store_output_by_unit(unsigned at, const Floats<width>& y) const {
    const Matrix to{sweep_.y.data, 0, sweep_.y.format == Format::fp32 ? Format::fp32 : format};
#pragma unroll
    for (int j = 0; j < width; ++j) {
      if (units_.beside(j).is_visible(sweep_)) store(to, at + j, y[j]);
    }
  }

  __device__ void store_final_state() const {
    if (sweep_.h_n == nullptr && sweep_.c_n == nullptr) return;
#pragma unroll
    for (int j = 0; j < width; ++j) units_.beside(j).end(sweep_, {memory_[j], h_[j]});
  }

  const ForwardSweep& sweep_;
  Track units_;
  Loader loader_;
  LoadedMask mask_;
  bool aligned_;
  bool has_extras_;
  bool stores_y_;
  int kept_steps_;  ///< How many steps' states it stores.
  Cursor state_;
  Cursor y_;
  unsigned passes_;  ///< All ones if the state goes on to the next step.
  std::int32_t reset_;
  float4 slots_[width];
  Floats<width> memory_;
  Floats<width> h_;
};

}  // namespace trainer::internal::cuda
