// The operations that only move or scale rows.
#include <algorithm>

#include "machine.hpp"

namespace trainer::internal::cpu {

void clear_padding(Machine& machine, const Rows& rows, int width, float* values) {
  if (rows.lengths == nullptr) return;
  machine.for_rows(rows, width, [&](const Row& row) {
    if (!row.is_real()) std::fill_n(values + row.index * width, width, 0.0F);
  });
}

void copy_rows(Machine& machine, const RowCopy& copy) {
  machine.for_rows(copy.rows, copy.width, [&](const Row& row) {
    // These are copies, so the compiler knows that `target` doesn't overlap them.
    const auto [rows, width, from, to, mask, factor, reversed, add] = copy;
    float* target = to.first + row.index * to.stride;
    if (!row.is_real()) return void(std::fill_n(target, width, 0.0F));
    const std::int64_t step = reversed ? row.length - 1 - row.step : row.step;
    const float* source = from.first + (step * rows.batch + row.sequence) * from.stride;
    const float scale = factor == nullptr ? 1 : *factor;
    const std::uint64_t key = mask.rate > 0 ? mask.row_key(row.step, row.sequence) : 0;
    if (mask.rate > 0 && scale == 1 && !add)
      return machine.vector.dropout_row(mask, key, source, width, target);
    for (int column = 0; column < width; ++column) {
      const float value = source[column] * (mask.rate > 0 ? scale * mask.factor(key, column) : scale);
      target[column] = add ? target[column] + value : value;
    }
  });
}

template <>
void execute(Machine& machine, Arena& arena, const op::Copy& copies) {
  if (arena.planning()) return;
  for (const RowCopy& copy : copies) copy_rows(machine, copy);
}

template <>
void execute(Machine& machine, Arena& arena, const op::EmbedBackward& operands) {
  if (arena.planning()) return;
  const Rows& rows = operands.rows;
  const int width = operands.width;
  // Threads share out the columns, by cache lines, so each sum keeps the order of the rows.
  const int owners = std::min(divide_up(width, 64), machine.pool.threads_for(32.0 * rows.count() * width));
  machine.pool.for_each(owners, owners, [&](int owner, int) {
    const Interval columns = Interval{0, width}.piece(owner, owners, 16);
    for (int step = 0; step < rows.steps; ++step) {
      for (int sequence = 0; sequence < rows.batch; ++sequence) {
        const std::int64_t row = std::int64_t{step} * rows.batch + sequence;
        const std::int64_t id = operands.ids[row];
        if (!rows.is_real(step, sequence) || id < 0 || id >= operands.symbols) continue;
        if (owner == 0 && operands.rows_in_use != nullptr) operands.rows_in_use[id] = 1;
        machine.vector.add_rows({{operands.dy + row * width + columns.first}}, 1, columns.count,
                                {{operands.dtable + id * width + columns.first}});
      }
    }
  });
}

}  // namespace trainer::internal::cpu
