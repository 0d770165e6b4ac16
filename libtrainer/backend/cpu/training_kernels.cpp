// Losses over single rows, and the optimizer's update.
#include <algorithm>
#include <limits>
#include <numeric>
#include <span>

#include "machine.hpp"

namespace trainer::internal::cpu {
namespace {

/// Calls visit(row, its elements) for each row in use.
void for_rows_in_use(const TrainedRange& range, const auto& visit) {
  for (int row = 0; row < range.rows; ++row) {
    if (range.rows_in_use[row] != 0)
      visit(row, Range{range.first + std::int64_t{row} * range.width, range.width});
  }
}

}  // namespace

template <>
void execute(Machine& machine, Arena& arena, const op::CrossEntropy& operation) {
  const auto& [operands, labels, class_weights] = operation;
  if (arena.planning()) return;
  const int width = operands.width;
  machine.for_rows(operands.rows, 2.0 * width + 64, [&](const Row& place) {
    const std::int64_t row = place.index;
    float* gradient = operands.gradient == nullptr ? nullptr : operands.gradient + row * width;
    const int label = operands.has_target(place) ? labels[row] : -1;
    if (label < 0 || label >= width) {
      operands.terms[row] = label < 0 ? LossTerm{} : LossTerm{std::numeric_limits<float>::quiet_NaN(), 1, 0};
      if (gradient != nullptr) std::fill_n(gradient, width, 0.0F);
      return;
    }
    const float weight = class_weights == nullptr ? 1 : class_weights[label];
    const float scale = gradient == nullptr ? 0 : weight * *operands.scale;
    const SoftmaxRow result =
        machine.vector.softmax_row(operands.output + row * width, width, label, scale, gradient);
    operands.terms[row] = {weight * result.loss, weight, result.prediction == label ? weight : 0};
  });
}

template <>
void execute(Machine& /*machine*/, Arena& arena, const op::AddTerms& operation) {
  const auto& [terms, count, totals] = operation;
  if (arena.planning()) return;
  *totals = std::accumulate(terms, terms + count, *totals, [](LossTotals sum, const LossTerm& term) {
    return LossTotals{sum.loss + term.loss, sum.count + term.count, sum.correct + term.correct};
  });
}

template <>
void execute(Machine& machine, Arena& arena, const Update& update) {
  // Chunks of a fixed size keep the norm the same on any number of threads.
  constexpr std::int64_t chunk_size = 8192;
  const auto dense_elements = [](const TrainedRange& range) { return range.rows > 0 ? 0 : range.count; };
  int count = 0;
  for (const TrainedRange& range : update.trainable)
    count += static_cast<int>(divide_up(dense_elements(range), chunk_size));
  const Buffer<TrainedRange> chunks = arena.take<TrainedRange>(count + 1);
  const Buffer<double> squares = arena.take<double>(count + 1);
  if (arena.planning()) return;

  TrainedRange* next = chunks.get();
  for (const TrainedRange& range : update.trainable) {
    for (std::int64_t done = 0; done < dense_elements(range); done += chunk_size) {
      *next++ = {{range.first + done, std::min(chunk_size, range.count - done)}, range.missed};
    }
  }
  machine.for_each(count, chunk_size / 4.0, [&](int i) {
    squares[i] =
        machine.vector.sum_of_squares(update.gradients + chunks[i].first, static_cast<int>(chunks[i].count));
  });
  double sum = std::accumulate(squares.get(), squares.get() + count, 0.0);
  for (const TrainedRange& range : update.trainable) {
    for_rows_in_use(range, [&](int /*row*/, Range elements) {
      for (const double gradient : std::span(update.gradients + elements.first, elements.count))
        sum += gradient * gradient;
    });
  }

  const UpdatePlan plan = plan_update(update.rule, sum, update.inputs->rate, *update.state);
  machine.for_each(count, chunk_size, [&](int i) {
    machine.vector.apply_updates(update, correct_bias(update.rule, plan, chunks[i].missed), chunks[i]);
  });
  for (const TrainedRange& range : update.trainable) {
    const UpdatePlan own = correct_bias(update.rule, plan, range.missed);
    for_rows_in_use(range, [&](int row, Range elements) {
      machine.vector.apply_updates(update, own, elements);
      range.rows_in_use[row] = 0;
    });
  }
}

}  // namespace trainer::internal::cpu
