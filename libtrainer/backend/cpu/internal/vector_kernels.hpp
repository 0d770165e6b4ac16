#pragma once

#include <array>
#include <cstdint>

#include "internal/matrix.hpp"
#include "internal/random.hpp"
#include "internal/recurrent_engine.hpp"
#include "internal/update.hpp"

namespace trainer::internal::cpu {

/// c [rows, columns] = a [rows, depth] b [depth, columns] + addend. The order of each element's sum follows
/// from `depth` alone, so no way of sharing out rows or columns changes a bit.
struct Multiplication {
  int rows;
  int columns;
  int depth;
  Matrix<const float> a;
  Panels b;
  Matrix<float> c;
  Matrix<const float> addend{};  ///< None, c itself, or a bias with stride 0.
  int first_depth = 0;           ///< The row of b that meets column 0 of a.
  bool a_is_tiled = false;       ///< a.data comes from pack_tiles.
};

/// One time step of some units of some sequences. Every gate has a slot in a row of `gates`: i f g o for
/// the LSTM; for the GRU the input's share of n, then r, z, and the state's share of n.
struct CellBlock {
  int rows;
  int units;                 ///< A multiple of panel_width.
  std::int64_t slot_stride;  ///< From one slot to the next.
  /// Forward turns sums into activations, and backward those into the gradients of the sums.
  Matrix<float> gates;
  /// Forward: the state, updated in place. Backward: its gradient, replaced by the share of the earlier
  /// state's gradient that passes through no weights.
  Matrix<float> h;
  Matrix<float> c;         ///< As h; LSTM only.
  Matrix<float> previous;  ///< The LSTM's c before the step, which forward saves; the GRU's h before it.
  int next_rows = 0;  ///< How far on the next step's `gates` and `previous` lie, to fetch them meanwhile.
};

struct CellKernels {
  void (*forward)(const CellBlock& block);
  void (*backward)(const CellBlock& block);
};

struct SoftmaxRow {
  float loss;
  int prediction;
};

/// The single-threaded loops, compiled once for each instruction set. No pointer needs to be aligned.
struct VectorKernels {
  const char* name;
  int panel_width;
  int tile_height;

  void (*multiply)(const Multiplication& job);
  /// Writes `rows` of the depth of `to` from `from` [rows.count, columns].
  void (*pack_panels)(Selection<const float> from, Interval rows, int columns, Panels to);
  /// Fills `to` from its transpose, `from` [columns, to.depth].
  void (*pack_transposed_panels)(Matrix<const float> from, int columns, Panels to);
  /// Packs the transpose of `from` [depth, columns] as a left side, in round_up(columns, tile_height) * depth
  /// floats. Adds the sum of each column to `sums`, unless that is null.
  void (*pack_tiles)(Selection<const float> from, int depth, int columns, float* to, float* sums);

  std::array<CellKernels, 2> cells;
  const CellKernels& of(Cell cell) const { return cells[static_cast<int>(cell)]; }

  /// to = from, or to += from, for [rows, columns].
  void (*copy_rows)(Selection<const float> from, int rows, int columns, Selection<float> to);
  void (*add_rows)(Selection<const float> from, int rows, int columns, Selection<float> to);
  void (*dropout_row)(const DropoutMask& mask, std::uint64_t key, const float* x, int width, float* y);
  /// Cross-entropy of one row; `gradient` is null or receives `scale` times the gradient.
  SoftmaxRow (*softmax_row)(const float* scores, int width, int label, float scale, float* gradient);
  /// `count` is a multiple of 16.
  double (*sum_of_squares)(const float* values, int count);
  /// Applies the plan to a range, and clears its gradients.
  void (*apply_updates)(const Update& update, const UpdatePlan& plan, Range range);
};

/// Those for the best instruction set that this processor has.
const VectorKernels& best_vector_kernels();

}  // namespace trainer::internal::cpu
