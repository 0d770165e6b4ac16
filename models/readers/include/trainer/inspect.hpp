#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <trainer/data_options.hpp>
#include <trainer/detail/export.hpp>

namespace trainer {

/// options.format if that is set; otherwise what the file's contents show, and its name where they don't.
/// UCR tables and JSON Lines count as "table" here.
TRAINER_API std::string infer_format(const std::filesystem::path& file, const DataOptions& options = {});
/// options.task if that is set; otherwise the task that the file is made for. Throws DataError if unclear.
TRAINER_API std::string infer_task(const std::filesystem::path& file, const DataOptions& options = {});

struct ColumnSummary {
  std::string name;
  std::string role;  ///< "input" or "target".
  /// Of the values that are there, the first in the order of time. NaN if there are none, or for categories.
  float min, max, first;
  std::size_t missing = 0;
  std::vector<std::string> categories;

  struct Exact {
    double min, max, first;
  };
  /// The same three with all their digits, for a column that floats would blur.
  std::optional<Exact> exact{};
};

/// What was understood of a file.
struct Inspection {
  DataOptions options;  ///< Completed with what was inferred.
  std::size_t sequences = 0;
  std::size_t steps = 0;  ///< Words, characters or rows, in all.
  std::size_t shortest = 0;
  std::size_t longest = 0;
  std::vector<std::string> labels;  ///< Sorted.
  std::vector<std::size_t> label_counts;
  std::vector<ColumnSummary> columns;
  std::string first_time, last_time;  ///< Empty without a time column.
  std::size_t skipped_rows = 0;
  std::vector<std::string> warnings;
};

/// Reads the file as training would, but also takes one without labels.
TRAINER_API Inspection inspect(const std::filesystem::path& file, const DataOptions& options = {});
/// One JSON object.
TRAINER_API std::string to_json(const Inspection& inspection);
/// Lines for people, without the warnings.
TRAINER_API std::string to_string(const Inspection& inspection);

}  // namespace trainer
