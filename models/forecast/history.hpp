#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "common/encoding.hpp"
#include "common/task.hpp"

namespace trainer::internal {

/// Reads a forecast's files with the model's columns, and joins each to the data before it.
struct SeriesFiles {
  const Context& context;
  const InputEncoder& encoder;
  const detail::Windows& shape;

  SequenceData read(Source source, Labels labels, bool quietly = false) const;
  /// With --history, the two files as one.
  SequenceData read_training_file(const TrainJob& job) const;
  /// The file of --history, or else, if they are `wanted`, the training files that are still there. Latest
  /// first.
  std::vector<SequenceData> read_history(const Source& source, bool wanted) const;
  /// Puts the earlier rows before each series that continues one there, and returns how many each has gained.
  /// Series are matched by name, or without names by position.
  ///
  /// A series with times continues one that reaches up to its start, with no longer gap than that one has
  /// itself. One without times continues its namesake, unless it holds that one's rows again. All are as
  /// read() gave them, though `data` may lack the targets.
  std::vector<std::size_t> take_history(SequenceData& data, const std::vector<SequenceData>& earlier,
                                        const std::string& file) const;
};

}  // namespace trainer::internal
