#include "recurrent/sorted_batch.hpp"

#include <algorithm>
#include <numeric>

namespace trainer::internal::cpu {

SortedBatch::SortedBatch(Arena& arena, const Rows& rows)
    : grid_(rows),
      sequences_(arena.take<std::int32_t>(rows.batch)),
      rows_before_(arena.take<std::int32_t>(rows.batch + 1)),
      step_starts_(arena.take<std::int32_t>(rows.steps + 1)),
      origins_(arena.take<std::int32_t>(rows.count())) {
  if (arena.planning()) return;
  std::iota(sequences_.get(), sequences_.get() + rows.batch, 0);
  std::sort(sequences_.get(), sequences_.get() + rows.batch,
            [&](int a, int b) { return std::pair(rows.length(b), a) < std::pair(rows.length(a), b); });

  rows_before_[0] = 0;
  for (int rank = 0; rank < rows.batch; ++rank) rows_before_[rank + 1] = rows_before_[rank] + length(rank);

  step_starts_[0] = 0;
  for (int step = 0, alive = rows.batch; step < rows.steps; ++step) {
    while (alive > 0 && length(alive - 1) <= step) --alive;
    for (int rank = 0; rank < alive; ++rank) origins_[real_rows_++] = step * rows.batch + sequences_[rank];
    step_starts_[step + 1] = real_rows_;
  }
}

StepRows SortedBatch::at(int step, Interval ranks) const {
  if (step < 0 || step >= grid_.steps) return {};
  const int alive = step_starts_[step + 1] - step_starts_[step];
  if (alive <= ranks.first) return {};
  return {std::min(alive - ranks.first, ranks.count), ranks.first, step_starts_[step] + ranks.first};
}

Interval SortedBatch::slice(int part, int parts) const {
  const auto cut = [&](std::int64_t at) {
    const std::int32_t* before = rows_before_.get();
    return static_cast<int>(std::lower_bound(before, before + grid_.batch, real_rows_ * at / parts) - before);
  };
  return {cut(part), cut(part + 1) - cut(part)};
}

}  // namespace trainer::internal::cpu
