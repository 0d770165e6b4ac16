// The sweeps of small layers in fp32. A block owns one direction of one sequence, and a thread one slot of
// one unit, whose weights stay in its registers.
//
//   h in shared memory --dot product--> a slot --shuffles--> the unit's four slots --cell--> h, one barrier
//
// Backward has the same shape, with the transposed weights and the slots' gradients in place of h.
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
constexpr int lookahead = 8;

template <int padded>
__device__ float dot(const float (&weights)[padded], const float* shared, float start) {
  float4 sums{start, 0, 0, 0};
#pragma unroll
  for (int k = 0; k < padded; k += 4) {
    const float4 v = *reinterpret_cast<const float4*>(shared + k);
    sums = {fmaf(weights[k], v.x, sums.x), fmaf(weights[k + 1], v.y, sums.y),
            fmaf(weights[k + 2], v.z, sums.z), fmaf(weights[k + 3], v.w, sums.w)};
  }
  return (sums.x + sums.y) + (sums.z + sums.w);
}

__device__ float4 gather_slots(float value) {
  return {__shfl_sync(~0U, value, 0, slots), __shfl_sync(~0U, value, 1, slots),
          __shfl_sync(~0U, value, 2, slots), __shfl_sync(~0U, value, 3, slots)};
}

__device__ Track track_of_thread(const Sweep& sweep) {
  const int sequence = blockIdx.x;
  return {sequence, static_cast<int>(blockIdx.y), static_cast<int>(threadIdx.x / slots),
          sweep.rows.length(sequence)};
}

/// Stores a step's output and what it started from, at these places of the state's arrays and of y.
__device__ void record(const ForwardSweep& sweep, bool is_visible, unsigned at, unsigned in_y, Carry before,
                       float output) {
  if (is_visible) static_cast<float*>(sweep.y.data)[in_y] = output;
  if (sweep.memory != nullptr) static_cast<float*>(sweep.memory)[at] = before.memory;
  if (sweep.previous_h != nullptr) static_cast<float*>(sweep.previous_h)[at] = before.h;
}

template <Cell cell, int padded, bool with_resets>
__global__ void __launch_bounds__(slots* padded) sweep_forward(const __grid_constant__ ForwardSweep sweep) {
  __shared__ alignas(16) float h[2][padded];
  const auto track = track_of_thread(sweep);
  const int slot = threadIdx.x % slots;
  float weights[padded];
#pragma unroll
  for (int k = 0; k < padded; ++k)
    weights[k] = sweep.weights.recurrent(track.direction, {track.unit, slot, k});
  const float bias = pick(sweep.biases[track.index_in(sweep, 0)], slot);
  const LoadedMask mask(sweep.mask);
  Carry carry = track.begin(sweep);
  if (slot == 0) h[0][track.unit] = carry.h;

  const bool is_visible = track.is_visible(sweep);
  const Cursor first_y = track.output_cursor(sweep, 0, sweep.y.stride);
  // Steps are fetched in order, so a pointer can run along.
  const Cursor first_row = track.state_cursor<1>(sweep, 0);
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
      if (first + i >= track.length) break;
      __syncthreads();
      float4 v = gather_slots(dot(weights, h[i % 2], inputs[i] + bias));
      const Carry before = carry;
      carry.h = Step<cell>::forward(v, carry.memory);
      const float output = carry.h;
      const unsigned passes = (resets >> i & 1) - 1;
      carry = {__uint_as_float(__float_as_uint(carry.memory) & passes),
               __uint_as_float(__float_as_uint(output) & passes)};
      if (slot == 0) h[(i + 1) % 2][track.unit] = carry.h;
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
      record(sweep, is_visible, at, first_y.at + step * first_y.stride, kept_before[i],
             track.dropped(sweep, mask, step, Floats<1>{kept_h[i]})[0]);
    }
#pragma unroll
    for (int i = 0; i < lookahead; ++i) inputs[i] = next[i];
  }
  for (int step = track.length + slot; step < sweep.rows.steps; step += slots)
    record(sweep, is_visible, track.index(sweep, step), track.output_cursor(sweep, step, sweep.y.stride).at,
           {}, 0);
  if (slot == 0) track.end(sweep, carry);
}

template <Cell cell, int padded, bool with_resets>
__global__ void __launch_bounds__(slots* padded) sweep_backward(const __grid_constant__ BackwardSweep sweep) {
  __shared__ alignas(16) float dslots[2][slots][padded + 4];  // the 4 puts each slot in other banks
  const auto track = track_of_thread(sweep);
  const int slot = threadIdx.x % slots;
  float weights[padded];
#pragma unroll
  for (int k = 0; k < padded; ++k)
    weights[k] = sweep.weights.recurrent(track.direction, {k, slot, track.unit});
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
    if (step < 0) return {};
    const unsigned at = track.real_index(sweep, step);
    return {static_cast<const float4*>(sweep.gates)[at], static_cast<const float*>(sweep.memory)[at],
            track.is_visible(sweep) ? *track.dy(sweep, step) : 0,
            with_resets ? track.read_reset(sweep, step) : 0};
  };
  constexpr int share = lookahead / slots;
  Inputs inputs[share];
#pragma unroll
  for (int i = 0; i < share; ++i) inputs[i] = fetch(track.length - 1 - i * slots - slot);

  const Cursor first_row = track.state_cursor<1>(sweep, 0);
  const std::int64_t stride = std::int64_t{slots} * static_cast<int>(first_row.stride);
  float* behind = static_cast<float*>(sweep.gates) + std::size_t{slots} * first_row.at + slot;
  behind += (track.length - 1) * stride;
  for (int last = track.length - 1; last >= 0; last -= lookahead) {
    Slopes slopes[share];
    float outer[share];      // the part of h's gradient that doesn't come from the next step
    unsigned resets[share];  // bit n is that of the step which slot n has prepared
#pragma unroll
    for (int i = 0; i < share; ++i) {
      const int step = last - i * slots - slot;
      slopes[i] = Step<cell>::slopes(inputs[i].activations, inputs[i].before);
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
      if (last - i < 0) break;
      gradients[i] = pick(step_backward<Step<cell>>(now, dh + outer_now, carry.memory), slot);
      const bool reset = (resets[i / slots] >> i % slots & 1) != 0;
      dslots[i % 2][slot][track.unit] = reset ? 0 : gradients[i];
      if (reset) carry.memory = 0;
      __syncthreads();
      const float4 parts = gather_slots(dot(weights, dslots[i % 2][slot], 0));
      dh = (parts.x + parts.y) + (parts.z + parts.w);
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < lookahead; ++i, behind -= stride) {
      if (last - i >= 0) *behind = gradients[i];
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

  int padded() const override { return width; }
  /// A chain of latencies, until a multiprocessor has so many blocks that issuing their instructions is
  /// slower.
  double cycles_per_step(int batch, int directions) const override {
    const double issued = width / 32.0 * (1.25 * width + 60);
    return std::max(400.0 + 4 * width, issued * ceil_div(batch * directions, multiprocessors_));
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
    return {dim3(sweep.rows.batch, sweep.weights.directions), slots * width};
  }

  int multiprocessors_;
};

template <Cell cell, int width = 16>
std::unique_ptr<Sweeper> make_for(const Card& card, int hidden) {
  if constexpr (width < widest_fp32_sweep) {
    if (hidden > width) return make_for<cell, width + 16>(card, hidden);
  }
  return std::make_unique<Fp32Sweeper<cell, width>>(card);
}

}  // namespace

std::unique_ptr<Sweeper> make_fp32_sweeper(const Card& card, Cell cell, int hidden) {
  return cell == Cell::lstm ? make_for<Cell::lstm>(card, hidden) : make_for<Cell::gru>(card, hidden);
}

}  // namespace trainer::internal::cuda
