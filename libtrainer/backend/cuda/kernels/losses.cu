// Softmax cross-entropy with its gradient, and the totals of any loss's terms.
//
//   scores [rows, classes]:  | lane 0 | lane 1 | .. | lane 31 | lane 0 | ..  -> a warp gives its row's term
#include "kernels/kernels.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

// A warp per row.
__global__ void cross_entropy_of_rows(LossOperands operands, const std::int32_t* labels,
                                      const float* class_weights) {
  const std::int64_t row = thread_index() / 32;
  if (row >= operands.rows.count()) return;
  const int lane = threadIdx.x % 32;
  const int width = operands.width;
  const float* scores = operands.output + row * width;
  float* gradient = operands.gradient != nullptr ? operands.gradient + row * width : nullptr;
  const int label = operands.has_target(row_at(operands.rows, static_cast<int>(row))) ? labels[row] : -1;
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

template <>
void execute(const Device& device, Arena& arena, const op::CrossEntropy& operation) {
  const auto& [operands, labels, class_weights] = operation;
  launch(device.queue(arena), cross_entropy_of_rows, threads_for(32 * operands.rows.count()), operands,
         labels, class_weights);
}

template <>
void execute(const Device& device, Arena& arena, const op::AddTerms& operation) {
  launch(device.queue(arena), sum_terms, {1, 1024}, operation.terms, operation.count, operation.totals);
}

}  // namespace trainer::internal::cuda
