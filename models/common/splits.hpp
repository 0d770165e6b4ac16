#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include <trainer/task_options.hpp>

#include "common/encoding.hpp"

namespace trainer::internal {

/// How many of the `total` items in job.data go to training, validation and test. It follows --split, or
/// else the `fractions` for validation and test; a part that has a file of its own gets none. `items` names
/// them for messages, as "sentences".
std::array<std::size_t, 3> split_sizes(const TrainJob& job, std::size_t total,
                                       std::array<double, 2> fractions, std::string_view items);

/// The sequences for training, validation and test: shuffled, with each class in the same shares, and with
/// equal sequences in one part. Those without a label are in none.
std::array<std::vector<std::size_t>, 3> split_sequences(const SequenceData& data, const TrainJob& job,
                                                        std::uint64_t seed);
/// For training, validation and test, the rows of each sequence.
using TimeSplit = std::array<std::vector<RowRange>, 3>;
/// Splits each sequence by itself: its earliest rows, the next and its latest. Without --split, a part that
/// is held out gets at least `horizon` rows, unless the sequence is too short for that and so only trains.
TimeSplit split_by_time(const SequenceData& data, const TrainJob& job, std::size_t horizon = 0);
/// As release 0.1 did: dated sequences are all cut at the same two dates.
TimeSplit split_by_date(const SequenceData& data, const TrainJob& job);
/// For people: how many sequences and rows these are, and their first and last time.
std::string describe_rows(const SequenceData& data, std::span<const RowRange> rows,
                          std::string_view sequences);

RowRange rows_of(const SequenceData& data, std::size_t sequence);
std::vector<RowRange> rows_of(const SequenceData& data, const std::vector<std::size_t>& sequences);
/// Those of all sequences.
std::vector<RowRange> rows_of(const SequenceData& data);

}  // namespace trainer::internal
