// What a thread of a tensor-core sweep does, forward, for a few neighbouring units of one sequence: all but
// the GEMM with h. Only advance() lies on the path from one step to the next.
//
//   gates --prefetch--> slots --advance(sums)--> h for the next step
//                                   `--settle, begin--> activations to gates, h to y, state to memory
//
// A warp has its scheduler nearly to itself, so each instruction costs its full latency. Hence positions run
// along with the steps, accesses are predicated, and all that is optional lies behind the one branch of
// settle(). The compiler can then spread begin() between the MMAs of a kernel that has both in one warp.
#pragma once

#include "fused/cells.cuh"
#include "fused/prefetcher.cuh"
#include "fused/scaling.cuh"

namespace trainer::internal::cuda {

/// `threads` of these share one Storage. Unless it `reads_gates`, the sums that it is given have the input's.
template <Format format, int width, int depth, int threads, bool reads_gates = true>
class ForwardCells {
  template <int count>
  struct Inputs {
    Packed<format, 8> gates[width / 2][count];

    __device__ Inputs<1> of(unsigned thread) const {
      Inputs<1> own;
#pragma unroll
      for (int i = 0; i < width / 2; ++i) own.gates[i][0] = gates[i][thread];
      return own;
    }
  };
  using Loader = Prefetcher<Inputs, depth, threads>;
  static_assert(reads_gates || (width == 2 && format != Format::fp32));

 public:
  using Storage = typename Loader::Storage;
  using Operand = Words<width / 2>;  ///< h as it enters the MMAs.

  /// `units` is the track of the first one.
  __device__ ForwardCells(const ForwardSweep& sweep, const Track& units, Scale<format> scale,
                          Storage& storage, unsigned thread)
      : sweep_(sweep),
        units_(units),
        scale_(scale),
        loader_(storage, thread),
        mask_(sweep.mask),
        aligned_(is_aligned<width>(sweep, sweep.y)),
        has_extras_(!aligned_ || sweep.mask.rate > 0 || sweep.resets != nullptr),
        stores_y_(aligned_ && units.is_visible(sweep)),
        kept_steps_(sweep.memory != nullptr && units.sequence < sweep.rows.batch ? sweep.rows.steps : 0) {
    move_to(0);
#pragma unroll 1
    for (int step = 0; step < (reads_gates ? Loader::lookahead : 0); ++step) {
      fetch(step, step);
      Loader::commit();
    }
#pragma unroll
    for (int j = 0; j < width; ++j) {
      const Carry first = units.beside(j).begin(sweep);
      memory_[j] = first.memory;
      h_[j] = first.h;
    }
    if (units.length == 0) store_final_state();
    entered_ = units.length > 0 ? ~0U : 0;
    passes_ = units.length > 1 ? ~0U : 0;
    reset_ = units.read_reset(sweep, 1);
    if (has_extras_) take_reset(0);
  }

  /// Before the first advance().
  __device__ Operand first_h() const { return operand_of(h_, ~0U); }

  __device__ Inputs<1> take_inputs(int step) const { return loader_.take(step); }

  /// Stores the results of the step before, if there is one, and unpacks this step's inputs. It follows the
  /// last step too.
  template <class CellType>
  __device__ void begin(CellType, int step, const Inputs<1>& inputs) {
#pragma unroll
    for (int j = 0; j < width; j += 2) {
      store_gates(j / 2, pack<format>(CellType::template guards<encode_gate>(slots_[j]),
                                      CellType::template guards<encode_gate>(slots_[j + 1])));
    }
    store_output(done_.stores_y, done_.y_at, done_.y);
    store_state(step);
    if constexpr (reads_gates) unpack_inputs(step, inputs);
  }

  /// A thread calls this once a step, after begin() of all its cells.
  static __device__ void commit_loads() { Loader::commit(); }

  /// Takes each unit's recurrent sums with the biases, and returns the step's h.
  template <class CellType>
  __device__ Floats<width> advance(CellType, const float4 (&sums)[width]) {
#pragma unroll
    for (int j = 0; j < width; ++j) {
      slots_[j] = CellType::squash(reads_gates ? slots_[j] + scale_.down(sums[j]) : sums[j]);
      h_[j] = CellType::combine(slots_[j], memory_[j]);
    }
    return h_;
  }

  /// What enters the next step of the h that has advanced: zeros after a reset, or past the sequence's end.
  __device__ Operand passed_on(const Floats<width>& h) const { return operand_of(h, passes_); }

  /// The first step from this one on that has something optional to settle, in a sequence of that length.
  __device__ int next_special(int step, int length) const {
    return has_extras_ ? step : step < length ? length - 1 : sweep_.rows.steps;
  }

  /// Moves on from the step that has advanced.
  __device__ void settle(int step, bool may_be_special = true) {
    const bool real = step < units_.length;
    done_ = {{}, state_.at, y_.at, real, (real || !reads_gates) && kept_steps_ > 0, stores_y_};
#pragma unroll
    for (int j = 0; j < width; ++j) done_.y[j] = real ? h_[j] : 0;
    move_on();
    entered_ = passes_;
    passes_ = step + 2 < units_.length ? ~0U : 0;

    const bool is_last = step + 1 == units_.length;
    if (may_be_special && (is_last || has_extras_)) [[unlikely]] {
      if (is_last) {
        store_final_state();
        move_to(step + 1);
      }
      done_.y = units_.dropped(sweep_, mask_, step, done_.y);
      if (!aligned_) store_output_by_unit(done_.y_at, done_.y);
      if (entered_ == 0) memory_ = {};
      take_reset(step + 1);
    }
  }

  /// Fills the steps from `first` on, which lie past the longest sequence of the block.
  __device__ void pad(int first) {
    entered_ = 0;
#pragma unroll 1
    for (int step = first; step < sweep_.rows.steps; ++step, move_on()) {
      store_state(step);
      if (!reads_gates && kept_steps_ > 0) *gates_at<format, width>(sweep_, state_.at) = {};
      store_output(stores_y_, y_.at, {});
      if (!aligned_) store_output_by_unit(y_.at, {});
    }
  }

 private:
  /// The reverse direction runs down its real rows, and then up its padding.
  __device__ void move_to(int step) {
    state_ = units_.state_cursor<width>(sweep_, step);
    y_ = units_.output_cursor(sweep_, step, sweep_.y.stride);
    previous_h_ = units_.previous_h_cursor<width>(sweep_, step);
  }
  __device__ void move_on() {
    state_.at += state_.stride;
    y_.at += y_.stride;
    previous_h_.at += previous_h_.stride;
  }

  __device__ void unpack_inputs(int step, const Inputs<1>& inputs) {
#pragma unroll
    for (int j = 0; j < width; j += 2) {
      const Packed<format, 8> words = inputs.gates[j / 2][0];
      ptx::materialise(slots_[j] = unpack_slots<format>(words, 0));
      ptx::materialise(slots_[j + 1] = unpack_slots<format>(words, 1));
    }
    fetch(step + Loader::lookahead, Loader::lookahead);
  }

  /// The step lies `ahead` of the cursor.
  __device__ void fetch(int step, int ahead) {
    auto& to = loader_.stage(step);
    const unsigned at = state_.at + ahead * state_.stride;
#pragma unroll
    for (int i = 0; i < width / 2; ++i)
      Loader::load(step < units_.length, to.gates[i][loader_.thread], gates_at<format, width>(sweep_, at, i));
    if constexpr (depth == 0) {
      ptx::prefetch_l2_if(step + l2_lookahead < units_.length,
                          gates_at<format, width>(sweep_, at + l2_lookahead * state_.stride, at % 2));
    }
  }

  __device__ Operand operand_of(Floats<width> h, unsigned mask) const {
#pragma unroll
    for (float& value : h.values) value = scale_.up(value);
    return masked(pack<operand_format(format)>(h), mask);
  }
  template <int count>
  static __device__ Words<count> masked(Words<count> words, unsigned mask) {
#pragma unroll
    for (std::uint32_t& word : words.values) word &= mask;
    return words;
  }

  /// Applies the flag that follows the step, and loads the next one.
  __device__ void take_reset(int step) {
    if (reset_ != 0) passes_ = 0;
    reset_ = units_.read_reset(sweep_, step + 2);
  }

  /// The padding must hold zeros. A GEMM has left them there, if there was one.
  __device__ void store_gates(int pair, const Packed<format, 8>& activations) const {
    ptx::st_if(done_.stores_gates, gates_at<format, width>(sweep_, done_.state_at, pair),
               reads_gates ? activations : masked(activations, done_.is_real ? ~0U : 0));
  }

  /// What a step starts from, for backward.
  __device__ void store_state(int step) const {
    Floats<width> memory = memory_;
    if constexpr (format == Format::fp16) {  // an infinite c would make its slopes NaN, where they are 0
#pragma unroll
      for (int j = 0; j < width; ++j) memory[j] = fminf(fmaxf(memory[j], -65504), 65504);
    }
    using State = Packed<format, width>;
    ptx::st_if(step < kept_steps_, static_cast<State*>(sweep_.memory) + state_.at,
               masked(pack<format>(memory), entered_));
    ptx::st_if(step < kept_steps_ && sweep_.previous_h != nullptr,
               static_cast<State*>(sweep_.previous_h) + previous_h_.at, masked(pack<format>(h_), entered_));
  }

  __device__ void store_output(bool stores, unsigned at, const Floats<width>& y) const {
    const bool wide = format == Format::fp32 || sweep_.y.format == Format::fp32;
    ptx::st_if(stores && wide, static_cast<float*>(sweep_.y.data) + at, pack<Format::fp32>(y));
    if constexpr (format != Format::fp32)
      ptx::st_if(stores && !wide, static_cast<std::uint16_t*>(sweep_.y.data) + at, pack<format>(y));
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
  Scale<format> scale_;
  Loader loader_;
  LoadedMask mask_;
  bool aligned_;
  bool has_extras_;
  bool stores_y_;
  int kept_steps_;  ///< How many steps' states it stores.
  Cursor state_;
  Cursor y_;
  Cursor previous_h_;
  unsigned entered_;  ///< All ones if the state came into this step.
  unsigned passes_;   ///< All ones if it goes on to the next.
  std::int32_t reset_;
  /// What is still to be stored of the step before.
  struct {
    Floats<width> y;
    unsigned state_at;
    unsigned y_at;
    bool is_real;
    bool stores_gates;
    bool stores_y;
  } done_{};
  float4 slots_[width] = {};
  Floats<width> memory_;
  Floats<width> h_;
};

}  // namespace trainer::internal::cuda
