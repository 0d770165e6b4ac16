#pragma once

#include <filesystem>
#include <string>

#include <trainer/sequence_data.hpp>

#include "text/text_file.hpp"

// The readers behind read_sequences(), and the steps that they share.
namespace trainer::internal {

SequenceData read_table(TextFile& file, const DataOptions& options, Labels labels);
/// The task alone, without keeping any values.
std::string infer_table_task(TextFile& file, const DataOptions& options);
SequenceData read_ts(TextFile& file, const DataOptions& options, Labels labels);
SequenceData read_array_sequences(const std::filesystem::path& file, const DataOptions& options,
                                  Labels labels);

/// Names the columns 1, 2, 3 and so on.
std::vector<Column> numbered_columns(std::size_t count);
/// A label's one spelling: numbers by value, so that 1, 1.0 and 1e0 are one class.
std::string canonical_label(std::string_view cell);
/// Takes a rare "Spam" or "spam." for the common "spam".
void merge_misspelt_labels(SequenceData& data, const std::string& file);
/// Shortens each sequence by the steps at its end that have no value at all, as padding with NaN leaves.
void trim_padding(SequenceData& data, const std::string& file);
/// Shortens each sequence to its length.
void shorten_sequences(SequenceData& data, const std::vector<std::uint32_t>& lengths);

}  // namespace trainer::internal
