#pragma once

#include "real_rows.hpp"

namespace trainer::internal::cpu {

/// The first `count` sequences of a slice at one time step, which are the packed rows from `row` on.
struct StepRows {
  int count = 0;
  int row = 0;
};

/// A batch with its sequences ranked from longest to shortest, and cut into slices of about equal work. The
/// sequences of a slice that reach a step are then its first few.
///
/// The *packed rows* hold slice after slice, step after step, without padding. Threads on different slices
/// thus stay out of each other's pages, where their prefetchers would take each other's cache lines.
class SortedBatch {
 public:
  SortedBatch(Arena& arena, const Rows& rows, const std::int32_t* resets, int slices);

  /// Reads the lengths again. All else that depends on them lies in the arena.
  void recount() { real_rows_.recount(grid_); }

  const Rows& grid() const { return grid_; }
  RowCount rows() const { return real_rows_.count(); }
  int length(int rank) const { return grid_.length(sequences_[rank]); }
  bool has_resets() const { return resets_ != nullptr; }
  /// Whether a new piece of the sequence begins at that step. Needs has_resets().
  bool resets_at(int rank, int step) const {
    return step < length(rank) && resets_[step * grid_.batch + sequences_[rank]] != 0;
  }
  /// The ranks of a slice: maybe none.
  Interval slice(int index) const;
  /// `step` must be below the length of the slice's first sequence.
  StepRows at(Interval slice, int step) const;

  /// A padded matrix by packed rows, and a state [batch, width] by ranks.
  template <class T>
  Selection<T> packed(T* values, int width) const {
    return {{values, width}, packs_as_grid() ? nullptr : origins_.get()};
  }
  template <class T>
  Selection<T> ranked(T* state, int width) const {
    return {{state, width}, sequences_.get()};
  }

  /// The real rows of a padded matrix and of a packed one, both in the grid's order. Sums over rows take this
  /// order, because the slices follow the number of threads.
  Selection<const float> padded_in_order(const float* values, int width) const {
    return real_rows_.of(values, width);
  }
  Selection<const float> packed_in_order(Matrix<const float> matrix) const {
    return {matrix, packs_as_grid() ? nullptr : places_.get()};
  }

 private:
  bool packs_as_grid() const { return slices_ == 1 && real_rows_.all(); }

  Rows grid_;
  const std::int32_t* resets_;
  int slices_;
  RealRows real_rows_;
  Buffer<std::int32_t> sequences_;    ///< [batch], by rank
  Buffer<std::int32_t> rows_before_;  ///< [batch + 1]: how many rows the lower ranks hold
  Buffer<std::int32_t> step_ends_;    ///< For each slice, from its first packed row on: where each step ends
  Buffer<std::int32_t> origins_;      ///< [packed rows]: the row in the grid
  Buffer<std::int32_t> places_;       ///< [real rows]: the packed row
};

}  // namespace trainer::internal::cpu
