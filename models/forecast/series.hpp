#pragma once

#include <cstdint>
#include <vector>

#include "common/features.hpp"

namespace trainer::internal {

/// A file's series with a table for each kind of feature, shared by the parts that are cut from it. Where the
/// file is mapped, rows are made when they are needed, so it must outlive the batches.
class Series {
 public:
  /// The data has the model's ids for categories. `first_release` standardises its targets, fills their first
  /// gaps with the mean, and takes phases in UTC.
  Series(SequenceData encoded, Preprocessing stated, bool first_release);
  Series(const Series&) = delete;
  Series& operator=(const Series&) = delete;

  bool is_mapped() const { return data.targets.mapped || data.inputs.mapped; }
  /// The targets as the file has them, with their gaps.
  RowView truths(RowRange rows) const;

  SequenceData data;  ///< `preprocessing.targets` turns its targets into the file's.
  Preprocessing preprocessing;
  bool follows_first_release;
  /// The history is the targets with gaps filled from the past. The tables of inputs known in advance are not
  /// shifted by the horizon.
  FeatureTables tables;

 private:
  void mark_history();
  float filled(std::size_t row, std::size_t target) const;
  void write_history(const RowTable::Request& request) const;
  void write_changes(const RowTable::Request& request) const;
  void write_phases(const RowTable::Request& request) const;

  // The history at each series' first row and at regular rows after it, so that no gap is searched far back.
  std::vector<std::uint32_t> marked_rows_;
  std::vector<float> marked_values_;  // [marked rows, targets]
};

}  // namespace trainer::internal
