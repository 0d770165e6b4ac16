#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include <trainer/detail/task_kind.hpp>
#include <trainer/sequence_data.hpp>

#include "text/text_file.hpp"

// The readers behind open_sequences(), and the steps that they share.
namespace trainer::internal {

SequenceData read_table(TextFile& file, const DataOptions& options, Labels labels);
/// The task alone, without keeping any values.
TaskKind infer_table_task(TextFile& file, const DataOptions& options);
SequenceData read_ts(TextFile& file, const DataOptions& options, Labels labels);
SequenceData read_array_sequences(const std::filesystem::path& file, const DataOptions& options,
                                  Labels labels);

/// Names the columns 1, 2, 3 and so on.
std::vector<Column> numbered_columns(std::size_t count);
/// Each sequence's length without the steps at its end that have no value at all, as padding with NaN leaves.
/// Warns if there are any, except in a forecast, whose series are expected to differ in length.
std::vector<std::uint32_t> unpadded_lengths(SequenceData& data, const std::string& file);
/// Shortens each sequence to that length. The tables must not be mapped.
void trim_padding(SequenceData& data, const std::string& file);
/// Warns of missing values, of codes such as -999 that may stand for them, and of unused future rows.
void warn_of_values(SequenceData& data, const std::string& file);

/// A label's one spelling: numbers by value, so that 1, 1.0 and 1e0 are one class.
std::string canonical_label(std::string_view cell);
/// Takes a rare "Spam" or "spam." for the common "spam".
void merge_misspelt_labels(SequenceData& data, const std::string& file);
/// Warns of the first pair such as "north" and "North" among ids or categories, which are never merged.
void warn_of_spellings(const Vocabulary& names, std::string_view what, TextFile& file);
/// Throws DataError if a label such as "billing,refund" is made of others.
void refuse_label_lists(const Vocabulary& labels, const std::string& column, const std::string& file);

/// Shows `visit` each row's number and values, in one sweep over a table that may be mapped.
void for_each_row(const Table& table, const auto& visit) {
  const std::size_t width = table.width(), rows = table.rows(), block = 1 + 16384 / (width + 1);
  std::vector<float> values(block * width);
  for (std::size_t first = 0; first < rows; first += block) {
    const std::size_t count = std::min(block, rows - first);
    table.copy_rows(first, count, values.data());
    for (std::size_t i = 0; i < count; ++i) visit(first + i, values.data() + i * width);
  }
}

}  // namespace trainer::internal
