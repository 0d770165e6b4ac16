#pragma once

#include "gemm.hpp"

namespace trainer::internal::cpu {

/// The rows of a grid that are not padding, in the grid's order.
class RealRows {
 public:
  RealRows(Arena& arena, const Rows& rows)
      : count_{rows.count(), static_cast<int>(rows.count())}, table_(arena.take<std::int32_t>(rows.count())) {
    if (arena.planning() || rows.lengths == nullptr) return;
    count_.real = 0;
    for (int step = 0; step < rows.steps; ++step) {
      for (int sequence = 0; sequence < rows.batch; ++sequence) {
        if (rows.is_real(step, sequence)) table_[count_.real++] = step * rows.batch + sequence;
      }
    }
  }

  /// For rows that were made while planning, over a table that an earlier run has filled.
  void recount(const Rows& rows) {
    count_.real = 0;
    for (int sequence = 0; sequence < rows.batch; ++sequence) count_.real += rows.length(sequence);
  }

  RowCount count() const { return count_; }
  bool all() const { return count_.real == count_.most; }
  /// Where a real row lies in the grid.
  int operator[](int row) const { return all() ? row : table_[row]; }
  template <class T>
  Selection<T> of(T* values, int width) const {
    return {{values, width}, all() ? nullptr : table_.get()};
  }

 private:
  RowCount count_;
  Buffer<std::int32_t> table_;
};

}  // namespace trainer::internal::cpu
