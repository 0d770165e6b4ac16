// The loops that run the functors of ops/. Threads share out whole rows, or whole sequences for a sum over
// steps, so their number changes no bit.
#include "internal/elementwise.hpp"
#include "internal/row_functions.hpp"
#include "machine.hpp"

namespace trainer::internal::cpu {

template <>
void execute(Machine& machine, Arena& arena, const op::Map& operation) {
  const auto& [rows, width, function, y] = operation;
  if (arena.planning()) return;
  const auto run = [&](const auto& chosen) {
    machine.for_rows(rows, 2.0 * width, [&](const Row& row) {
      float* target = y[row];
      if (!row.is_real()) return void(std::fill_n(target, width, 0.0F));
      for (int column = 0; column < width; ++column) target[column] = chosen(row, column);
    });
  };
  std::visit(run, function.chosen);
}

template <>
void execute(Machine& machine, Arena& arena, const op::SumSteps& operation) {
  const auto& [rows, width, summand, mean, y] = operation;
  if (arena.planning()) return;
  const auto run = [&](const auto& chosen) {
    machine.for_each(rows.batch, 1.0 * width * rows.steps, [&](int sequence) {
      float* sums = y + std::int64_t{sequence} * width;
      std::fill_n(sums, width, 0.0F);
      Row row{sequence, 0, sequence, rows.length(sequence)};
      for (; row.is_real(); ++row.step, row.index += rows.batch) {
        for (int column = 0; column < width; ++column) sums[column] += chosen(row, column);
      }
      if (!mean || row.length == 0) return;
      for (int column = 0; column < width; ++column) sums[column] /= static_cast<float>(row.length);
    });
  };
  std::visit(run, summand.chosen);
}

template <>
void execute(Machine& machine, Arena& arena, const op::ForRows& operation) {
  const auto& [rows, width, function] = operation;
  if (arena.planning()) return;
  const auto run = [&](const auto& chosen) {
    machine.for_rows(rows, 4.0 * width, [&](const Row& row) { chosen(Alone(), row, width); });
  };
  std::visit(run, function.chosen);
}

}  // namespace trainer::internal::cpu
