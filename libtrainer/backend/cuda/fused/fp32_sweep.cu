// The sweeps of small layers in fp32. A block owns one direction of one sequence, and a thread one slot of
// one unit. The weights stay in registers.
//
//   h in shared memory --dot products--> a slot --shuffles--> the unit's four --cell--> h, one barrier
//
// Backward has the same shape, with the transposed weights and the slots' gradients in place of h. Loads from
// shared memory cost more than shuffles, so four lanes share their four dot products: each takes a quarter of
// the terms of all.
#include <algorithm>
#include <type_traits>

#include "fused/cells.cuh"
#include "fused/track.cuh"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

template <Cell cell>
using Step = std::conditional_t<cell == Cell::lstm, LstmCell<PreciseMath>, GruCell<PreciseMath>>;

// A step is shorter than the latency of memory, so its inputs are loaded this many steps ahead.
// They form a chunk, which runs without a branch, and so past the end of the sequence.
constexpr int lookahead = 8;

/// A quarter of four dot products, which four lanes `apart` from each other share. `weights[i]` are for the
/// product of the lane whose number among them differs from this one's by an exclusive or with i. Returns
/// this lane's own.
template <int apart, int count>
__device__ float shared_dot(const float (&weights)[4][count], const float* terms, float start) {
  float sums[4] = {start};
#pragma unroll
  for (int k = 0; k < count; k += 4) {
    const float4 v = *reinterpret_cast<const float4*>(terms + k);
#pragma unroll
    for (int i = 0; i < 4 * std::min(4, count - k); ++i)
      sums[i % 4] = fmaf(weights[i % 4][k + i / 4], pick(v, i / 4), sums[i % 4]);
  }
  const auto from = [&](int i) { return __shfl_xor_sync(~0U, sums[i], i * apart); };
  return (sums[0] + from(1)) + (from(2) + from(3));
}

/// The terms of `parts` lanes, twice, since one step's are written while the last one's are read. A part is
/// an odd number of 16 bytes from the next, which puts it in other banks.
template <int parts, int count>
struct Terms {
  alignas(16) float copies[2][parts][round_up(count, 4) | 4];

  __device__ float& at(int copy, int index) { return copies[copy][index / count][index % count]; }
};

/// A block has threads only for the units of the arrays, which may be eight fewer than the kernel's.
template <class Both>
__device__ void clear_idle_terms(Both& terms, int index, int end) {
  if (index < end) terms.at(0, index) = terms.at(1, index) = 0;
}

__device__ float4 gather_slots(float value) {
  return {__shfl_sync(~0U, value, 0, slots), __shfl_sync(~0U, value, 1, slots),
          __shfl_sync(~0U, value, 2, slots), __shfl_sync(~0U, value, 3, slots)};
}

__device__ Track track_of_thread(const Sweep& sweep) {
  const int sequence = blockIdx.x;
  const int length =
      sweep.rows.lengths != nullptr ? sweep.steps_within(sweep.rows.lengths[sequence]) : sweep.rows.steps;
  return {sequence, static_cast<int>(blockIdx.y), static_cast<int>(threadIdx.x / slots), length};
}

/// Where a unit's results go, from some step on.
struct Outputs {
  Cursor state;
  Cursor y;
  Cursor previous_h;
  bool is_visible;

  __device__ Outputs(const ForwardSweep& sweep, const Track& track, int step)
      : state(track.state_cursor<1>(sweep, step)),
        y(track.output_cursor(sweep, step, sweep.y.stride)),
        previous_h(track.previous_h_cursor<1>(sweep, step)),
        is_visible(track.is_visible(sweep)) {}

  /// Stores the output of a step that lies `ahead` of that one, and what it started from.
  __device__ void store(const ForwardSweep& sweep, int ahead, Carry before, float output) const {
    const auto at = [&](void* array, Cursor first) {
      return static_cast<float*>(array) + (first.at + ahead * first.stride);
    };
    if (is_visible) *at(sweep.y.data, y) = output;
    if (sweep.memory != nullptr) *at(sweep.memory, state) = before.memory;
    if (sweep.previous_h != nullptr) *at(sweep.previous_h, previous_h) = before.h;
  }
};

template <Cell cell, int padded, bool with_resets>
__global__ void __launch_bounds__(slots* padded) sweep_forward(const __grid_constant__ ForwardSweep sweep) {
  constexpr int quarter = padded / 4;
  __shared__ Terms<4, quarter> h;
  const auto track = track_of_thread(sweep);
  const int slot = threadIdx.x % slots;
  float weights[4][quarter];
#pragma unroll
  for (int i = 0; i < padded; ++i) {
    weights[i / quarter][i % quarter] = sweep.weights.recurrent(
        track.direction, {track.unit, slot ^ i / quarter, slot * quarter + i % quarter});
  }
  const float bias = pick(track.biases(sweep), slot);
  const LoadedMask mask(sweep.mask);
  Carry carry = track.begin(sweep);
  Carry last = carry;
  if (slot == 0) h.at(0, track.unit) = carry.h;
  clear_idle_terms(h, threadIdx.x + blockDim.x / slots, padded);

  const Outputs outputs(sweep, track, 0);
  // Steps are fetched in order, so a pointer can run along.
  const Cursor first_row = outputs.state;
  const std::int64_t stride = std::int64_t{slots} * static_cast<int>(first_row.stride);
  const float* ahead = static_cast<const float*>(sweep.gates) + std::size_t{slots} * first_row.at + slot;
  const auto fetch = [&](int step) {
    const float input = step < track.length ? *ahead : 0;
    ahead += stride;
    return input;
  };
  float inputs[lookahead];
#pragma unroll
  for (int i = 0; i < lookahead; ++i) inputs[i] = fetch(i);
  // Lane i loads the flag that follows a chunk's step i.
  const auto fetch_reset = [&](int first) {
    return with_resets ? track.read_reset(sweep, first + threadIdx.x % lookahead + 1) : 0;
  };
  std::int32_t next_reset = fetch_reset(0);

  for (int first = 0; first < track.length; first += lookahead) {
    // Stores wait for the end of a chunk, where each of a unit's threads does a quarter of them.
    float4 kept_slots[lookahead / slots];
    Carry kept_before[lookahead / slots];
    float kept_h[lookahead / slots];
    const unsigned resets = with_resets ? __ballot_sync(~0U, next_reset) : 0;
    next_reset = fetch_reset(first + lookahead);
    float next[lookahead];
#pragma unroll
    for (int i = 0; i < lookahead; ++i) next[i] = fetch(first + lookahead + i);
#pragma unroll
    for (int i = 0; i < lookahead; ++i) {
      __syncthreads();
      float4 v = gather_slots(
          Step<cell>::squash_slot(slot, shared_dot<1>(weights, h.copies[i % 2][slot], inputs[i] + bias)));
      const Carry before = carry;
      carry.h = Step<cell>::combine(v, carry.memory);
      const float output = carry.h;
      const unsigned passes = (resets >> i & 1) - 1;
      carry = {__uint_as_float(__float_as_uint(carry.memory) & passes),
               __uint_as_float(__float_as_uint(output) & passes)};
      if (first + i < track.length) last = carry;
      if (slot == 0) h.at((i + 1) % 2, track.unit) = carry.h;
      if (slot == i % slots) {
        kept_slots[i / slots] = v;
        kept_before[i / slots] = before;
        kept_h[i / slots] = output;
      }
    }
#pragma unroll
    for (int i = 0; i < lookahead / slots; ++i) {
      const int step = first + i * slots + slot;
      if (step >= track.length) break;
      const unsigned at = first_row.at + step * first_row.stride;
      if (sweep.memory != nullptr) static_cast<float4*>(sweep.gates)[at] = kept_slots[i];
      outputs.store(sweep, step, kept_before[i], track.dropped(sweep, mask, step, Floats<1>{kept_h[i]})[0]);
    }
#pragma unroll
    for (int i = 0; i < lookahead; ++i) inputs[i] = next[i];
  }
  for (int step = track.length + slot; step < sweep.rows.steps; step += slots)
    Outputs(sweep, track, step).store(sweep, 0, {}, 0);
  if (slot == 0) track.end(sweep, last);
}

template <Cell cell, int padded, bool with_resets>
__global__ void __launch_bounds__(slots* padded) sweep_backward(const __grid_constant__ BackwardSweep sweep) {
  constexpr int quarter = padded / 4;
  __shared__ Terms<16, quarter> dslots;
  const auto track = track_of_thread(sweep);
  const int slot = threadIdx.x % slots;
  const int part = threadIdx.x % 16;  // a sixteenth of the terms, so four such shared products add up to one
  float weights[4][quarter];
#pragma unroll
  for (int i = 0; i < padded; ++i) {
    const int term = part * quarter + i % quarter;
    weights[i / quarter][i % quarter] =
        sweep.weights.recurrent(track.direction, {term / slots, term % slots, track.unit ^ i / quarter});
  }
  clear_idle_terms(dslots, threadIdx.x + blockDim.x, slots * padded);
  const LoadedMask mask(sweep.mask);
  Carry carry{track.read(sweep, sweep.dc_n), track.read(sweep, sweep.dh_n)};
  float dh = 0;
  double bias_sum = 0;

  // Each of a unit's threads loads and prepares a quarter of the steps, and hands them to the others.
  struct Inputs {
    float4 activations;
    float before;
    float dy;
    std::int32_t reset;
  };
  const auto fetch = [&](int step) -> Inputs {
    if (step < 0 || step >= track.length) return {};
    const unsigned at = track.real_index(sweep, step);
    return {static_cast<const float4*>(sweep.gates)[at], static_cast<const float*>(sweep.memory)[at],
            track.is_visible(sweep) ? *track.dy(sweep, step) : 0,
            with_resets ? track.read_reset(sweep, step) : 0};
  };
  constexpr int share = lookahead / slots;
  const int end = round_up(track.length, lookahead);
  Inputs inputs[share];
#pragma unroll
  for (int i = 0; i < share; ++i) inputs[i] = fetch(end - 1 - i * slots - slot);

  const Cursor first_row = track.state_cursor<1>(sweep, 0);
  const std::int64_t stride = std::int64_t{slots} * static_cast<int>(first_row.stride);
  float* behind = static_cast<float*>(sweep.gates) + std::size_t{slots} * first_row.at + slot;
  behind += (end - 1) * stride;
  for (int last = end - 1; last >= 0; last -= lookahead) {
    Slopes slopes[share];
    float outer[share];      // the part of h's gradient that doesn't come from the next step
    unsigned resets[share];  // bit n is that of the step which slot n has prepared
#pragma unroll
    for (int i = 0; i < share; ++i) {
      const int step = last - i * slots - slot;
      slopes[i] = Step<cell>::slopes(inputs[i].activations, inputs[i].before);
      if (step >= track.length) slopes[i] = {{}, 0, 1};
      resets[i] = with_resets ? __ballot_sync(~0U, inputs[i].reset) : 0;
      outer[i] = track.dropped(sweep, mask, step, Floats<1>{inputs[i].dy})[0] +
                 (step + 1 == track.length ? carry.h : 0);
    }
    // Only now, or using the second of the old inputs would wait for the first of the new.
#pragma unroll
    for (int i = 0; i < share; ++i) inputs[i] = fetch(last - i * slots - slot - lookahead);
    float gradients[lookahead] = {};
#pragma unroll
    for (int i = 0; i < lookahead; ++i) {
      const auto from_owner = [&](float value) { return __shfl_sync(~0U, value, i % slots, slots); };
      const Slopes& own = slopes[i / slots];
      const Slopes now{{from_owner(own.of_slots.x), from_owner(own.of_slots.y), from_owner(own.of_slots.z),
                        from_owner(own.of_slots.w)},
                       from_owner(own.memory_from_h),
                       from_owner(own.memory_kept)};
      const float outer_now = from_owner(outer[i / slots]);
      gradients[i] = pick(step_backward<Step<cell>>(now, dh + outer_now, carry.memory), slot);
      const bool reset = (resets[i / slots] >> i % slots & 1) != 0;
      dslots.at(i % 2, threadIdx.x) = reset ? 0 : gradients[i];
      if (reset) carry.memory = 0;
      __syncthreads();
      const float4 parts = gather_slots(shared_dot<slots>(weights, dslots.copies[i % 2][part], 0));
      dh = (parts.x + parts.y) + (parts.z + parts.w);
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < lookahead; ++i, behind -= stride) {
      if (last - i < track.length) *behind = gradients[i];
      sum += gradients[i];
    }
    bias_sum += sum;
  }
  if (slot == 0) track.end(sweep, dh, carry);
  sweep.bias_sums[(std::int64_t{track.sequence} * gridDim.y + track.direction) * blockDim.x + threadIdx.x] =
      static_cast<float>(bias_sum);
}

template <Cell cell, int width>
class Fp32Sweeper final : public Sweeper {
 public:
  explicit Fp32Sweeper(const Card& card) : multiprocessors_(card.multiprocessors) {}

  /// A chain of latencies, until a multiprocessor has so many blocks that issuing their instructions is
  /// slower.
  double cycles_per_step(SweepPass /*pass*/, int batch, int copies) const override {
    const double issued = width / 32.0 * (1.5 * width + 90);
    return std::max(150.0 + 8 * width, issued * ceil_div(batch * copies, multiprocessors_));
  }
  int bias_parts(int batch) const override { return batch; }
  void forward(const Queue& queue, const ForwardSweep& sweep) const override {
    launch(queue,
           sweep.resets != nullptr ? sweep_forward<cell, width, true> : sweep_forward<cell, width, false>,
           shape_of(sweep), sweep);
  }
  void backward(const Queue& queue, const BackwardSweep& sweep) const override {
    launch(queue,
           sweep.resets != nullptr ? sweep_backward<cell, width, true> : sweep_backward<cell, width, false>,
           shape_of(sweep), sweep);
  }

 private:
  static LaunchShape shape_of(const Sweep& sweep) {
    return {dim3(sweep.rows.batch, sweep.weights.directions), dim3(slots * sweep.weights.padded)};
  }

  int multiprocessors_;
};

template <Cell cell, int width = 16>
std::unique_ptr<Sweeper> make_for(const Card& card, int hidden) {
  if constexpr (width < widest_fp32_sweep) {
    if (hidden > width) return make_for<cell, width + (width < 48 ? 8 : 16)>(card, hidden);
  }
  return std::make_unique<Fp32Sweeper<cell, width>>(card);
}

}  // namespace

std::unique_ptr<Sweeper> make_fp32_sweeper(const Card& card, Cell cell, int hidden) {
  return cell == Cell::lstm ? make_for<Cell::lstm>(card, hidden) : make_for<Cell::gru>(card, hidden);
}

}  // namespace trainer::internal::cuda
