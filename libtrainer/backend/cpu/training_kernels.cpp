// Losses over single rows, and the optimizer's update.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu_kernels.hpp"

namespace trainer::internal::cpu {

void CpuKernels::cross_entropy(Arena& arena, const LossOperands& operands, const std::int32_t* labels,
                               const float* class_weights) {
  if (arena.planning()) return;
  const int width = operands.width;
  machine_.for_rows(operands.rows, 2.0 * width + 64, [&](std::int64_t row, int step, int sequence) {
    float* gradient = operands.gradient == nullptr ? nullptr : operands.gradient + row * width;
    const int label =
        operands.has_target({row, step, sequence, operands.rows.length(sequence)}) ? labels[row] : -1;
    if (label < 0 || label >= width) {
      operands.terms[row] = label < 0 ? LossTerm{} : LossTerm{std::numeric_limits<float>::quiet_NaN(), 1, 0};
      if (gradient != nullptr) std::fill_n(gradient, width, 0.0F);
      return;
    }
    const float weight = class_weights == nullptr ? 1 : class_weights[label];
    const float scale = gradient == nullptr ? 0 : weight * *operands.scale;
    const SoftmaxRow result =
        machine_.vector.softmax_row(operands.output + row * width, width, label, scale, gradient);
    operands.terms[row] = {weight * result.loss, weight, result.prediction == label ? weight : 0};
  });
}

void CpuKernels::add_terms(Arena& arena, const LossTerm* terms, std::int64_t count, LossTotals* totals) {
  if (arena.planning()) return;
  *totals = std::accumulate(terms, terms + count, *totals, [](LossTotals sum, const LossTerm& term) {
    return LossTotals{sum.loss + term.loss, sum.count + term.count, sum.correct + term.correct};
  });
}

void CpuKernels::update(Arena& arena, const Update& update) {
  // Chunks of a fixed size keep the norm the same on any number of threads.
  constexpr std::int64_t chunk_size = 8192;
  int count = 0;
  for (const Range& range : update.trainable) count += static_cast<int>(divide_up(range.count, chunk_size));
  const Buffer<Range> chunks = arena.take<Range>(count + 1);
  const Buffer<double> squares = arena.take<double>(count + 1);
  if (arena.planning()) return;

  Range* next = chunks.get();
  for (const Range& range : update.trainable) {
    for (std::int64_t done = 0; done < range.count; done += chunk_size) {
      *next++ = {range.first + done, std::min(chunk_size, range.count - done)};
    }
  }
  machine_.for_pieces(count, chunk_size / 4.0, [&](Interval piece) {
    for (int i = piece.first; i < piece.end(); ++i) {
      squares[i] = machine_.vector.sum_of_squares(update.gradients + chunks[i].first,
                                                  static_cast<int>(chunks[i].count));
    }
  });
  const double sum = std::accumulate(squares.get(), squares.get() + count, 0.0);
  const UpdatePlan plan = plan_update(update.rule, sum, update.inputs->rate, *update.state);
  machine_.for_pieces(count, chunk_size, [&](Interval piece) {
    for (int i = piece.first; i < piece.end(); ++i) machine_.vector.apply_updates(update, plan, chunks[i]);
  });
}

}  // namespace trainer::internal::cpu
