// The operations that only move or scale rows.
#include <algorithm>
#include <limits>

#include "cpu_kernels.hpp"

namespace trainer::internal::cpu {
namespace {

/// Calls function(row, step, sequence, target) for the real rows of y [rows, width], and zeros the others.
template <class Function>
void write_rows(Machine& machine, const Rows& rows, int width, Matrix<float> y, const Function& function) {
  machine.for_rows(rows, width, [&](std::int64_t row, int step, int sequence) {
    if (rows.is_real(step, sequence)) {
      function(row, step, sequence, y[row]);
    } else {
      std::fill_n(y[row], width, 0.0F);
    }
  });
}

}  // namespace

void clear_padding(Machine& machine, const Rows& rows, int width, float* values) {
  if (rows.lengths == nullptr) return;
  write_rows(machine, rows, width, {values, width}, [](std::int64_t, int, int, float*) {});
}

void apply_dropout(Machine& machine, const Rows& rows, int width, const DropoutMask& mask, const float* x,
                   float* y) {
  write_rows(machine, rows, width, {y, width}, [&](std::int64_t row, int step, int sequence, float* target) {
    const std::uint64_t key = mask.rate > 0 ? mask.row_key(step, sequence) : 0;
    machine.vector.dropout_row(mask, key, x + row * width, width, target);
  });
}

void CpuKernels::dropout(Arena& arena, const Rows& rows, int width, const DropoutMask& mask, const float* x,
                         float* y) {
  if (!arena.planning()) apply_dropout(machine_, rows, width, mask, x, y);
}

void CpuKernels::embed(Arena& arena, const EmbeddingOperands& operands, const float* table, float* y) {
  if (arena.planning()) return;
  const int width = operands.width;
  write_rows(machine_, operands.rows, width, {y, width}, [&](std::int64_t row, int, int, float* target) {
    const std::int64_t id = operands.ids[row];
    if (id >= 0 && id < operands.symbols) {
      std::copy_n(table + id * width, width, target);
    } else {
      std::fill_n(target, width, std::numeric_limits<float>::quiet_NaN());
    }
  });
}

void CpuKernels::embed_backward(Arena& arena, const EmbeddingOperands& operands, const float* dy,
                                float* dtable) {
  if (arena.planning()) return;
  const Rows& rows = operands.rows;
  const int width = operands.width;
  // Threads share out the columns, by cache lines, so each sum keeps the order of the rows.
  const int owners = std::min(divide_up(width, 64), machine_.pool.threads_for(32.0 * rows.count() * width));
  machine_.pool.for_each(owners, owners, [&](int owner, int) {
    const Interval columns = Interval{0, width}.piece(owner, owners, 16);
    for (int step = 0; step < rows.steps; ++step) {
      for (int sequence = 0; sequence < rows.batch; ++sequence) {
        const std::int64_t row = std::int64_t{step} * rows.batch + sequence;
        const std::int64_t id = operands.ids[row];
        if (!rows.is_real(step, sequence) || id < 0 || id >= operands.symbols) continue;
        if (owner == 0 && operands.rows_in_use != nullptr) operands.rows_in_use[id] = 1;
        machine_.vector.add_rows({{dy + row * width + columns.first}}, 1, columns.count,
                                 {{dtable + id * width + columns.first}});
      }
    }
  });
}

void CpuKernels::copy_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                              Columns<float> to, bool add, const float* factor) {
  if (arena.planning()) return;
  const float scale = factor == nullptr ? 1 : *factor;
  write_rows(machine_, rows, width, {to.first, to.stride}, [=](std::int64_t row, int, int, float* target) {
    const float* source = from.first + row * from.stride;
    for (int column = 0; column < width; ++column) {
      target[column] = add ? target[column] + source[column] * scale : source[column] * scale;
    }
  });
}

void CpuKernels::reverse_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                                 Columns<float> to, bool add) {
  if (arena.planning()) return;
  const auto move = add ? machine_.vector.add_rows : machine_.vector.copy_rows;
  write_rows(
      machine_, rows, width, {to.first, to.stride}, [&](std::int64_t, int step, int sequence, float* target) {
        const std::int64_t mirrored = std::int64_t{rows.length(sequence) - 1 - step} * rows.batch + sequence;
        move({{from.first + mirrored * from.stride}}, 1, width, {{target}});
      });
}

void CpuKernels::cut_window(Arena& arena, const StepWindow& window, std::int32_t* lengths,
                            std::int32_t* resets) {
  if (arena.planning()) return;
  const int batch = window.whole.batch;
  for (int sequence = 0; sequence < batch; ++sequence) lengths[sequence] = window.length(sequence);
  for (int row = 0; resets != nullptr && row < window.steps * batch; ++row) {
    resets[row] = window.resets_at(row / batch, row % batch) ? 1 : 0;
  }
}

}  // namespace trainer::internal::cpu
