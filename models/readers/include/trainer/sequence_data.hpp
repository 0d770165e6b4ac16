#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/data_options.hpp>
#include <trainer/vocabulary.hpp>

namespace trainer {

struct Column {
  std::string name;       ///< From the header, or else the column's number from 1.
  Vocabulary categories;  ///< If not empty, the column's values are ids in here.
};

/// Numbers by row and column. NaN marks a missing value; all others are finite.
struct Table {
  std::vector<Column> columns;
  std::vector<float> values;  ///< [rows, width]

  std::size_t width() const { return columns.size(); }
  std::size_t rows() const { return columns.empty() ? 0 : values.size() / width(); }
  float at(std::size_t row, std::size_t column) const { return values[row * width() + column]; }
};

/// When each step took place.
struct TRAINER_API Timeline {
  /// One a step, or none. Dates are seconds since 1970, in UTC if they had a zone.
  std::vector<double> times;
  bool dates = false;
  double step = 1;  ///< The usual distance between steps, unless that is a number of `months`.
  int months = 0;
  bool month_ends = false;     ///< Steps fall on the last day of their month.
  bool weekdays_only = false;  ///< Daily steps that leave out Saturday and Sunday.

  /// The time that many steps after another.
  double after(double time, int steps) const;
  /// A date in ISO 8601, as exact as the steps need; or a plain number.
  std::string to_string(double time) const;
};

/// Sequences of numbers, or texts, with what is to be predicted from them. Sequences stand in the order of
/// the file, and their steps in the order of time.
struct SequenceData {
  static constexpr std::int32_t no_label = -1;

  /// The options as given, completed with what was inferred: the task, the format and each column's role.
  DataOptions options;
  /// Sequence i has the steps from starts[i] up to starts[i + 1]: rows of `inputs`, or bytes of `text`.
  std::vector<std::uint32_t> starts{0};
  Table inputs;      ///< A row a step. A forecast's targets are not repeated here.
  std::string text;  ///< All texts, one after the other, if options.text names a column.

  Table targets;  ///< To forecast or regress: a row a step, or a row a sequence.
  bool targets_per_step = true;
  Vocabulary labels;                    ///< To classify: the classes. For CTC: the distinct transcripts.
  std::vector<std::int32_t> label_ids;  ///< One a sequence, or `no_label`; none if the file is unlabelled.

  Timeline timeline;
  Vocabulary ids;  ///< The name of each sequence, if there is an id column.
  /// For each step, its place among the file's rows of data; empty if the order is the same.
  std::vector<std::uint32_t> file_rows;

  std::size_t skipped_rows = 0;  ///< Titles, totals, notes and the like. Empty rows don't count.
  std::vector<std::string> warnings;

  std::size_t sequences() const { return starts.size() - 1; }
  std::size_t length(std::size_t sequence) const { return starts[sequence + 1] - starts[sequence]; }
  std::string_view text_of(std::size_t sequence) const {
    return std::string_view(text).substr(starts[sequence], length(sequence));
  }
};

/// Reads a table (CSV and its kin, with numbers or labelled text), a UCR table, a .ts, .npy or .npz file.
/// With Labels::optional, target columns that the file lacks are left out.
TRAINER_API SequenceData read_sequences(const std::filesystem::path& file, const DataOptions& options = {},
                                        Labels labels = Labels::required);

}  // namespace trainer
