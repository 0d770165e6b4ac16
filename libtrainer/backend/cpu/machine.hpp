#pragma once

#include <cstdint>

#include "internal/kernels.hpp"
#include "internal/recurrent_engine.hpp"
#include "internal/thread_pool.hpp"
#include "internal/vector_kernels.hpp"

namespace trainer::internal::cpu {

/// What every operation of the backend computes with.
struct Machine {
  const VectorKernels& vector;
  ThreadPool pool;

  /// Calls function(Interval) on pieces of [0, count), each item of which takes about as long as moving
  /// `floats` numbers.
  template <class Function>
  void for_pieces(int count, double floats, const Function& function) {
    constexpr int flops_per_move = 32;
    const int workers = pool.threads_for(floats * count * flops_per_move);
    const int pieces = std::min(count, workers == 1 ? 1 : 4 * workers);
    pool.for_each(pieces, workers,
                  [&](int piece, int) { function(Interval{0, count}.piece(piece, pieces)); });
  }

  /// The same, with function(index) for each item.
  void for_each(int count, double floats, const auto& function) {
    for_pieces(count, floats, [&](Interval piece) {
      for (int index = piece.first; index < piece.end(); ++index) function(index);
    });
  }

  /// Calls function(Row) for each row of the grid, padding included.
  template <class Function>
  void for_rows(const Rows& rows, double floats, const Function& function) {
    for_pieces(static_cast<int>(rows.count()), floats, [&](Interval piece) {
      int step = piece.first / rows.batch;
      int sequence = piece.first % rows.batch;
      for (std::int64_t row = piece.first; row < piece.end(); ++row) {
        function(Row{row, step, sequence, rows.length(sequence)});
        if (++sequence == rows.batch) sequence = 0, ++step;
      }
    });
  }
};

/// A matrix with its memory from an arena.
struct OwnedMatrix : Matrix<float> {
  OwnedMatrix() = default;
  OwnedMatrix(Arena& arena, std::int64_t rows, std::int64_t columns, Use use = Use::workspace)
      : memory(arena.take<float>(rows * spread_stride(columns), use)) {
    data = memory.get();
    stride = spread_stride(columns);
  }

  Buffer<float> memory;
};

/// Each is specialised in a file of this folder.
template <class Operation>
void execute(Machine& machine, Arena& arena, const Operation& operation);

void copy_rows(Machine& machine, const RowCopy& copy);
/// Zeros the padding of values [rows, width].
void clear_padding(Machine& machine, const Rows& rows, int width, float* values);
/// The machine must outlive the engine and its tapes.
std::unique_ptr<RecurrentEngine> make_recurrent_engine(Machine& machine, const RecurrentShape& shape);

}  // namespace trainer::internal::cpu
