// An optimizer step in three phases, with no round trip to the host:
//
//   gradients  [ range | frozen | range | sparse matrix ]
//                  |                |          |            1. each block sums some squares
//   of_blocks  [ . . .            . . .      . . . ]
//                          \ plan /                         2. one block adds them up and decides
//   values, moments   <-- apply, and clear the gradients    3. a thread for four elements, a warp for a row
#include <algorithm>

#include "kernels/kernels.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

constexpr int block_threads = 256;
constexpr std::int64_t max_norm_blocks = 1024;

std::int64_t norm_blocks(const TrainedRange& range) {
  if (range.rows > 0)
    return std::min<std::int64_t>(max_norm_blocks, ceil_div(range.rows, block_threads / 32));
  return std::min(max_norm_blocks, ceil_div(range.count, 16 * block_threads));
}

__global__ void sum_squares(const float4* gradients, std::int64_t count, double* of_blocks) {
  double sum = 0;
#pragma unroll 4
  for (std::int64_t i = thread_index(); i < count; i += gridDim.x * block_threads) {
    const float4 g = gradients[i];
    sum += g.x * g.x + g.y * g.y + g.z * g.z + g.w * g.w;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = sum;
}

__global__ void sum_squares_of_rows(TrainedRange range, const float* gradients, double* of_blocks) {
  double sum = 0;
  for (std::int64_t row = thread_index() / 32; row < range.rows; row += gridDim.x * (block_threads / 32)) {
    if (range.rows_in_use[row] == 0) continue;
    for (int column = threadIdx.x % 32; column < range.width; column += 32) {
      const float g = gradients[range.first + row * range.width + column];
      sum += g * g;
    }
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = sum;
}

// One block.
__global__ void decide(UpdateRule rule, const double* of_blocks, std::int64_t count, const StepInputs* inputs,
                       TrainingState* state, UpdatePlan* plan) {
  double sum = 0;
  for (std::int64_t i = threadIdx.x; i < count; i += block_threads) sum += of_blocks[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *plan = plan_update(rule, sum, inputs->rate, *state);
}

// One thread.
__global__ void plan_for_thawed(UpdateRule rule, const UpdatePlan* common, std::int64_t missed,
                                UpdatePlan* own) {
  *own = correct_bias(rule, *common, missed);
}

template <UpdateRule::Kind kind>
__global__ void apply_to_rows(UpdateRule rule, const UpdatePlan* decided, TrainedRange range, float* values,
                              float* gradients, float* first_moments, float* second_moments) {
  const std::int64_t row = thread_index() / 32;
  if (row >= range.rows || range.rows_in_use[row] == 0) return;
  const UpdatePlan plan = *decided;
  for (int column = threadIdx.x % 32; column < range.width; column += 32) {
    const std::int64_t i = range.first + row * range.width + column;
    float unused = 0;
    if (plan.applies) {
      apply_update<kind>(rule, plan, gradients[i], values[i], first_moments[i],
                         kind == UpdateRule::Kind::sgd ? unused : second_moments[i]);
    }
    gradients[i] = 0;
  }
  __syncwarp();  // all lanes have read the mark
  if (threadIdx.x % 32 == 0) range.rows_in_use[row] = 0;
}

template <UpdateRule::Kind kind>
__global__ void apply(UpdateRule rule, const UpdatePlan* decided, std::int64_t count, float4* values,
                      float4* gradients, float4* first_moments, float4* second_moments) {
  const std::int64_t i = thread_index();
  if (i >= count) return;
  constexpr bool has_second = kind != UpdateRule::Kind::sgd;
  const UpdatePlan plan = *decided;
  const float4 gradient = gradients[i];
  float4 value = values[i];
  float4 first = first_moments[i];
  float4 second = has_second ? second_moments[i] : float4{};
  if (plan.applies) {
    apply_update<kind>(rule, plan, gradient.x, value.x, first.x, second.x);
    apply_update<kind>(rule, plan, gradient.y, value.y, first.y, second.y);
    apply_update<kind>(rule, plan, gradient.z, value.z, first.z, second.z);
    apply_update<kind>(rule, plan, gradient.w, value.w, first.w, second.w);
    values[i] = value;
    first_moments[i] = first;
    if (has_second) second_moments[i] = second;
  }
  gradients[i] = {};  // last: a store to a place that is still being loaded made this kernel 1.8 times slower
}

float4* part_of(float* flat, const Range& range) {
  return flat != nullptr ? reinterpret_cast<float4*>(flat + range.first) : nullptr;
}

template <UpdateRule::Kind kind>
void queue_apply(const Queue& queue, const Update& update, const TrainedRange& range,
                 const UpdatePlan* plan) {
  if (range.rows > 0) {
    launch(queue, apply_to_rows<kind>, threads_for(32 * std::int64_t{range.rows}), update.rule, plan, range,
           update.values, update.gradients, update.first_moments, update.second_moments);
  } else {
    launch(queue, apply<kind>, threads_for(range.count / 4), update.rule, plan, range.count / 4,
           part_of(update.values, range), part_of(update.gradients, range),
           part_of(update.first_moments, range), part_of(update.second_moments, range));
  }
}

}  // namespace

template <>
void execute(const Device& device, Arena& arena, const Update& update) {
  const Queue queue = device.queue(arena);
  std::int64_t blocks = 0;
  for (const TrainedRange& range : update.trainable) blocks += norm_blocks(range);
  const auto of_blocks = arena.take<double>(blocks);
  const auto plans = arena.take<UpdatePlan>(2);
  UpdatePlan* const common = plans.get();
  UpdatePlan* const thawed = common + 1;

  double* next = of_blocks.get();
  for (const TrainedRange& range : update.trainable) {
    const LaunchShape shape{static_cast<unsigned>(norm_blocks(range)), block_threads};
    if (range.rows > 0) {
      launch(queue, sum_squares_of_rows, shape, range, update.gradients, next);
    } else {
      launch(queue, sum_squares, shape, part_of(update.gradients, range), range.count / 4, next);
    }
    next += norm_blocks(range);
  }
  launch(queue, decide, {1, block_threads}, update.rule, of_blocks.get(), blocks, update.inputs, update.state,
         common);

  using Kind = UpdateRule::Kind;
  const auto apply_to = update.rule.kind == Kind::sgd    ? queue_apply<Kind::sgd>
                        : update.rule.kind == Kind::adam ? queue_apply<Kind::adam>
                                                         : queue_apply<Kind::adamw>;
  for (const TrainedRange& range : update.trainable) {
    if (range.missed > 0) launch(queue, plan_for_thawed, {1, 1}, update.rule, common, range.missed, thawed);
    apply_to(queue, update, range, range.missed > 0 ? thawed : common);
  }
}

}  // namespace trainer::internal::cuda
