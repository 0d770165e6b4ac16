#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/data_options.hpp>
#include <trainer/vocabulary.hpp>

namespace trainer {

namespace detail {

/// A table's values, read from their file when they are asked for.
class TRAINER_API MappedValues {
 public:
  virtual ~MappedValues() = default;
  virtual std::size_t size() const = 0;
  virtual void read(std::size_t first, std::size_t count, float* values) const = 0;
};

}  // namespace detail

struct Column {
  std::string name;       ///< From the header, or else the column's number from 1.
  Vocabulary categories;  ///< If not empty, the column's values are ids in here.
  /// What the column's floats are relative to, where they would otherwise lose the differences between its
  /// numbers. Only open_sequences() sets it.
  double offset = 0;
};

/// Numbers by row and column. NaN marks a missing value; all others are finite. Any threads may read it at
/// once.
struct TRAINER_API Table {
  std::vector<Column> columns;
  std::vector<float> values;  ///< [rows, width]
  /// Stands in for `values` while they stay in their file. Only open_sequences() sets it.
  std::shared_ptr<const detail::MappedValues> mapped{};

  std::size_t width() const { return columns.size(); }
  std::size_t rows() const {
    return columns.empty() ? 0 : (mapped ? mapped->size() : values.size()) / width();
  }
  float at(std::size_t row, std::size_t column) const {
    if (!mapped) return values[row * width() + column];
    float found = 0;
    mapped->read(row * width() + column, 1, &found);
    return found;
  }
  /// The number in the file: at() plus the column's offset.
  double value(std::size_t row, std::size_t column) const { return columns[column].offset + at(row, column); }
  /// Writes what at() gives for `count` rows, [count, width].
  void copy_rows(std::size_t first, std::size_t count, float* out) const;
  /// Brings mapped values into `values`, and lets go of the file.
  void load();
};

/// A column that names sequences, as the file has it.
struct IdColumn {
  std::string name;
  std::vector<std::string> values;  ///< One a sequence.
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
  /// Beside `times`, the seconds that each date's clock was ahead of UTC; none if no date had a zone.
  std::vector<std::int32_t> utc_offsets{};

  /// The time that many steps after another, by the calendar of the last step's zone.
  double after(double time, int steps) const;
  /// A date in ISO 8601, as exact as the steps need and in the last step's zone; or a plain number.
  std::string to_string(double time) const;
  /// A step's time as its own clock showed it.
  double local(std::size_t index) const {
    return times[index] + (utc_offsets.empty() ? 0 : utc_offsets[index]);
  }
  /// As to_string(), for the time `ahead` steps after a step's, in that step's own zone.
  std::string label(std::size_t index, int ahead = 0) const;
};

/// Sequences of numbers, or texts, with what is to be predicted from them. Sequences stand in the order of
/// the file, and their steps in the order of time.
struct TRAINER_API SequenceData {
  static constexpr std::int32_t no_label = -1;

  /// The options as given, completed with what was inferred: the task, the format and each column's role.
  DataOptions options;
  /// Sequence i has the steps from starts[i] up to starts[i + 1]: rows of `inputs`, or bytes of `text`.
  std::vector<std::uint32_t> starts{0};
  Table inputs;      ///< A row a step. A forecast's targets are not repeated here.
  std::string text;  ///< All texts, one after the other, if options.text names a column.

  Table targets;  ///< To forecast or regress: a row a step, or a row a sequence.
  bool targets_per_step = true;
  Vocabulary labels;  ///< To classify: the classes. For CTC: the distinct transcripts.
  /// One a sequence or, with `labels_per_step`, one a step; `no_label` where it lacks. None in an unlabelled
  /// file.
  std::vector<std::int32_t> label_ids;

  Timeline timeline;
  /// The name of each sequence, if id columns group the rows. Those of several columns have "/" between.
  Vocabulary ids;
  /// For each step, its place among the file's rows of data; empty if the order is the same.
  std::vector<std::uint32_t> file_rows;

  std::size_t skipped_rows = 0;  ///< Titles, totals, notes and the like. Empty rows don't count.
  std::vector<std::string> warnings;

  bool labels_per_step = false;
  /// The columns behind `ids`. Texts and other sequences of one row have them too, and theirs may repeat.
  std::vector<IdColumn> id_columns{};

  std::size_t sequences() const { return starts.size() - 1; }
  std::size_t length(std::size_t sequence) const { return starts[sequence + 1] - starts[sequence]; }
  std::string_view text_of(std::size_t sequence) const {
    return std::string_view(text).substr(starts[sequence], length(sequence));
  }
  /// The rows at the end of a series that have no target value, and so lie in its future.
  std::size_t future_rows(std::size_t sequence) const;
};

/// Reads a table (CSV and its kin or JSON Lines, with numbers or labelled text), a UCR table, a .ts, .npy or
/// .npz file. With Labels::optional, target columns that the file lacks are left out.
TRAINER_API SequenceData read_sequences(const std::filesystem::path& file, const DataOptions& options = {},
                                        Labels labels = Labels::required);
/// As read_sequences(), for files of any size and numbers of any offset: a plain .npy file stays mapped, and
/// a column that floats would blur is centred. So read the tables with value() or copy_rows(), not through
/// `values`. A mapped file must not change while its tables exist.
TRAINER_API SequenceData open_sequences(const std::filesystem::path& file, const DataOptions& options = {},
                                        Labels labels = Labels::required);

}  // namespace trainer
