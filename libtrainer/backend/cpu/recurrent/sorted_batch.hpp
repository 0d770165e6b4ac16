#pragma once

#include "products.hpp"

namespace trainer::internal::cpu {

/// Some sequences at one time step.
struct StepRows {
  int count = 0;
  int rank = 0;  ///< Of the first among the sorted sequences, which is its row in a state.
  int row = 0;   ///< Of the first among the packed rows.
};

/// A batch with its sequences ranked from longest to shortest. Those that reach a step are then the first
/// few, and the *packed rows*, step after step, hold no padding.
class SortedBatch {
 public:
  SortedBatch(Arena& arena, const Rows& rows);

  const Rows& grid() const { return grid_; }
  RowCount rows() const { return {grid_.count(), real_rows_}; }
  int length(int rank) const { return grid_.length(sequences_[rank]); }
  /// Those of `ranks` that reach `step`; none if that is outside the batch.
  StepRows at(int step, Interval ranks) const;
  /// The `part`-th of `parts` runs of ranks that hold about as many rows each.
  Interval slice(int part, int parts) const;

  /// A padded matrix by packed rows, and a state [batch, width] by ranks.
  template <class T>
  Selection<T> packed(T* values, int width) const {
    return {{values, width}, real_rows_ == grid_.count() ? nullptr : origins_.get()};
  }
  template <class T>
  Selection<T> ranked(T* state, int width) const {
    return {{state, width}, sequences_.get()};
  }

 private:
  Rows grid_;
  int real_rows_ = 0;
  Buffer<std::int32_t> sequences_;    ///< [batch], by rank
  Buffer<std::int32_t> rows_before_;  ///< [batch + 1]: how many rows the lower ranks hold
  Buffer<std::int32_t> step_starts_;  ///< [steps + 1]
  Buffer<std::int32_t> origins_;      ///< [packed rows]: the row in the padded grid
};

}  // namespace trainer::internal::cpu
