#include <algorithm>

#include "kernels/kernels.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

constexpr int block_threads = 256;
constexpr std::int64_t max_norm_blocks = 1024;

std::int64_t norm_blocks(const Range& range) {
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

// One block.
__global__ void decide(UpdateRule rule, const double* of_blocks, std::int64_t count, const StepInputs* inputs,
                       TrainingState* state, UpdatePlan* plan) {
  double sum = 0;
  for (std::int64_t i = threadIdx.x; i < count; i += block_threads) sum += of_blocks[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *plan = plan_update(rule, sum, inputs->rate, *state);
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

}  // namespace

void CudaKernels::update(Arena& arena, const Update& update) {
  const Queue queue = device_.queue(arena);
  const auto part_of = [](float* flat, const Range& range) {
    return flat != nullptr ? reinterpret_cast<float4*>(flat + range.first) : nullptr;
  };
  std::int64_t blocks = 0;
  for (const Range& range : update.trainable) blocks += norm_blocks(range);
  const auto of_blocks = arena.take<double>(blocks);
  const auto plan = arena.take<UpdatePlan>(1);

  double* next = of_blocks.get();
  for (const Range& range : update.trainable) {
    launch(queue, sum_squares, {static_cast<unsigned>(norm_blocks(range)), block_threads},
           part_of(update.gradients, range), range.count / 4, next);
    next += norm_blocks(range);
  }
  launch(queue, decide, {1, block_threads}, update.rule, of_blocks.get(), blocks, update.inputs, update.state,
         plan.get());

  using Kind = UpdateRule::Kind;
  const auto kernel = update.rule.kind == Kind::sgd    ? apply<Kind::sgd>
                      : update.rule.kind == Kind::adam ? apply<Kind::adam>
                                                       : apply<Kind::adamw>;
  for (const Range& range : update.trainable) {
    launch(queue, kernel, threads_for(range.count / 4), update.rule, plan.get(), range.count / 4,
           part_of(update.values, range), part_of(update.gradients, range),
           part_of(update.first_moments, range), part_of(update.second_moments, range));
  }
}

}  // namespace trainer::internal::cuda
