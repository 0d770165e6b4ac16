#include "recurrent/sorted_batch.hpp"

#include <algorithm>
#include <numeric>

namespace trainer::internal::cpu {

SortedBatch::SortedBatch(Arena& arena, const Rows& rows, const std::int32_t* resets, int slices)
    : grid_(rows),
      resets_(resets),
      slices_(slices),
      real_rows_(arena, rows),
      sequences_(arena.take<std::int32_t>(rows.batch)),
      rows_before_(arena.take<std::int32_t>(rows.batch + 1)),
      step_ends_(arena.take<std::int32_t>(rows.count())),
      origins_(arena.take<std::int32_t>(rows.count())),
      places_(arena.take<std::int32_t>(rows.count())) {
  if (arena.planning()) return;
  std::iota(sequences_.get(), sequences_.get() + rows.batch, 0);
  std::sort(sequences_.get(), sequences_.get() + rows.batch,
            [&](int a, int b) { return std::pair(rows.length(b), a) < std::pair(rows.length(a), b); });

  rows_before_[0] = 0;
  for (int rank = 0; rank < rows.batch; ++rank) rows_before_[rank + 1] = rows_before_[rank] + length(rank);

  for (int index = 0, row = 0; index < slices; ++index) {
    const Interval ranks = slice(index);
    for (int step = 0; ranks.count > 0 && step < length(ranks.first); ++step) {
      for (int rank = ranks.first; rank < ranks.end() && step < length(rank); ++rank, ++row) {
        origins_[row] = step * rows.batch + sequences_[rank];
        places_[origins_[row]] = row;
      }
      step_ends_[rows_before_[ranks.first] + step] = row;
    }
  }
  for (int row = 0; row < real_rows_.count().real; ++row) places_[row] = places_[real_rows_[row]];
}

Interval SortedBatch::slice(int index) const {
  const auto cut = [&](std::int64_t at) {
    const std::int32_t* before = rows_before_.get();
    return static_cast<int>(std::lower_bound(before, before + grid_.batch, rows().real * at / slices_) -
                            before);
  };
  return {cut(index), cut(index + 1) - cut(index)};
}

StepRows SortedBatch::at(Interval slice, int step) const {
  const int first = rows_before_[slice.first];
  const int start = step == 0 ? first : step_ends_[first + step - 1];
  return {step_ends_[first + step] - start, start};
}

}  // namespace trainer::internal::cpu
