#include "kernels/kernels.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

__device__ bool is_real_row(const Rows& rows, std::int64_t row) {
  const auto step = static_cast<int>(row) / rows.batch;
  return rows.is_real(step, static_cast<int>(row) - step * rows.batch);
}

// A warp per row.
__global__ void cross_entropy_of_rows(LossOperands operands, const std::int32_t* labels,
                                      const float* class_weights) {
  const std::int64_t row = thread_index() / 32;
  if (row >= operands.rows.count()) return;
  const int lane = threadIdx.x % 32;
  const int width = operands.width;
  const float* scores = operands.output + row * width;
  float* gradient = operands.gradient != nullptr ? operands.gradient + row * width : nullptr;
  const int label = is_real_row(operands.rows, row) ? labels[row] : -1;
  if (label < 0 || label >= width) {
    if (lane == 0) operands.terms[row] = label < 0 ? LossTerm{} : LossTerm{nanf(""), 1, 0};
    for (int i = lane; gradient != nullptr && i < width; i += 32) gradient[i] = 0;
    return;
  }

  float best = -INFINITY;
  int best_class = width;
  const auto consider = [&](float score, int index) {
    if (score > best || (score == best && index < best_class)) {
      best = score;
      best_class = index;
    }
  };
  for (int i = lane; i < width; i += 32) consider(scores[i], i);
  for (int distance = 16; distance > 0; distance /= 2) {
    consider(__shfl_xor_sync(~0U, best, distance), __shfl_xor_sync(~0U, best_class, distance));
  }
  float sum = 0;
  for (int i = lane; i < width; i += 32) sum += expf(scores[i] - best);
  sum = warp_sum(sum);

  const float weight = class_weights != nullptr ? class_weights[label] : 1;
  if (lane == 0) {
    operands.terms[row] = {weight * (logf(sum) + (best - scores[label])), weight,
                           best_class == label ? weight : 0};
  }
  if (gradient == nullptr) return;
  const float scale = weight * *operands.scale;
  for (int i = lane; i < width; i += 32) gradient[i] = scale * (expf(scores[i] - best) / sum - (i == label));
}

// A warp per row.
__global__ void squared_error_of_rows(LossOperands operands, const float* targets) {
  const std::int64_t row = thread_index() / 32;
  if (row >= operands.rows.count()) return;
  const bool real = is_real_row(operands.rows, row);
  const float scale = operands.gradient != nullptr ? 2 * *operands.scale : 0;
  float loss = 0;
  float count = 0;
#pragma unroll 4
  for (int column = threadIdx.x % 32; column < operands.width; column += 32) {
    const std::int64_t index = row * operands.width + column;
    const float target = targets[index];
    const float output = operands.output[index];
    const bool counts = real && !isnan(target);
    const float error = counts ? output - target : 0;
    loss += error * error;
    count += counts;
    if (operands.gradient != nullptr) operands.gradient[index] = scale * error;
  }
  const LossTerm term{warp_sum(loss), warp_sum(count), 0};
  if (threadIdx.x % 32 == 0) operands.terms[row] = term;
}

// One block.
__global__ void sum_terms(const LossTerm* terms, std::int64_t count, LossTotals* totals) {
  LossTotals sum;
#pragma unroll 4
  for (std::int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    sum = {sum.loss + terms[i].loss, sum.count + terms[i].count, sum.correct + terms[i].correct};
  }
  sum = {block_sum(sum.loss), block_sum(sum.count), block_sum(sum.correct)};
  if (threadIdx.x == 0)
    *totals = {totals->loss + sum.loss, totals->count + sum.count, totals->correct + sum.correct};
}

}  // namespace

void CudaKernels::cross_entropy(Arena& arena, const LossOperands& operands, const std::int32_t* labels,
                                const float* class_weights) {
  launch(device_.queue(arena), cross_entropy_of_rows, threads_for(32 * operands.rows.count()), operands,
         labels, class_weights);
}

void CudaKernels::squared_error(Arena& arena, const LossOperands& operands, const float* targets) {
  launch(device_.queue(arena), squared_error_of_rows, threads_for(32 * operands.rows.count()), operands,
         targets);
}

void CudaKernels::add_terms(Arena& arena, const LossTerm* terms, std::int64_t count, LossTotals* totals) {
  launch(device_.queue(arena), sum_terms, {1, 1024}, terms, count, totals);
}

}  // namespace trainer::internal::cuda
