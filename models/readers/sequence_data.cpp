#include <cmath>

#include <trainer/error.hpp>
#include <trainer/inspect.hpp>

#include "narrowing.hpp"
#include "readers.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

bool is_blank_row(const Table& table, std::size_t row) {
  for (std::size_t column = 0; column < table.width(); ++column) {
    if (!std::isnan(table.at(row, column))) return false;
  }
  return true;
}

void shorten_rows(Table& table, const std::vector<std::uint32_t>& starts,
                  const std::vector<std::uint32_t>& lengths) {
  auto to = table.values.begin();
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const auto from = table.values.begin() + starts[i] * table.width();
    const auto count = static_cast<std::ptrdiff_t>(lengths[i] * table.width());
    to = to == from ? to + count : std::copy(from, from + count, to);
  }
  table.values.erase(to, table.values.end());
}

void remove_offsets(Table& table, const std::string& file, std::vector<std::string>& warnings) {
  for (std::size_t i = 0; i < table.width(); ++i) {
    Column& column = table.columns[i];
    if (column.offset == 0) continue;
    for (std::size_t row = 0, rows = table.rows(); row < rows; ++row)
      table.values[row * table.width() + i] = to_float(table.value(row, i));
    warnings.push_back(concat(file, ": column ", quote(column.name), " has values near ",
                              format_number(column.offset),
                              " whose differences are lost in floats. open_sequences() keeps them."));
    column.offset = 0;
  }
}

}  // namespace

std::vector<Column> numbered_columns(std::size_t count) {
  return transformed(indices(count), [](std::size_t i) { return Column{concat(i + 1)}; });
}

std::vector<std::uint32_t> unpadded_lengths(SequenceData& data, const std::string& file) {
  std::vector<std::uint32_t> lengths(data.sequences());
  std::size_t padded = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    std::uint32_t end = data.starts[i + 1];
    while (end > data.starts[i] && is_blank_row(data.inputs, end - 1) &&
           (!data.targets_per_step || is_blank_row(data.targets, end - 1)))
      --end;
    lengths[i] = end - data.starts[i];
    padded += end < data.starts[i + 1];
  }
  if (padded > 0 && task_named(data.options.task) != TaskKind::forecast) {
    data.warnings.push_back(concat(file, ": missing values at the end are taken for padding in ",
                                   counted(padded, "sequence"), "."));
  }
  return lengths;
}

void trim_padding(SequenceData& data, const std::string& file) {
  const std::vector<std::uint32_t> lengths = unpadded_lengths(data, file);
  shorten_rows(data.inputs, data.starts, lengths);
  if (data.targets_per_step) shorten_rows(data.targets, data.starts, lengths);
  for (std::size_t i = 0; i < lengths.size(); ++i) data.starts[i + 1] = data.starts[i] + lengths[i];
}

}  // namespace trainer::internal

namespace trainer {

using namespace internal;

void Table::copy_rows(std::size_t first, std::size_t count, float* out) const {
  if (first > rows() || count > rows() - first)
    throw InvalidArgument(
        concat("A table of ", counted(rows(), "row"), " has no ", count, " from row ", first, " on."));
  if (mapped) {
    mapped->read(first * width(), count * width(), out);
  } else {
    std::copy_n(values.data() + first * width(), count * width(), out);
  }
}

void Table::load() {
  if (!mapped) return;
  values.resize(mapped->size());
  mapped->read(0, values.size(), values.data());
  mapped.reset();
}

std::size_t SequenceData::future_rows(std::size_t sequence) const {
  std::size_t count = 0;
  while (targets_per_step && count < length(sequence) &&
         is_blank_row(targets, starts[sequence + 1] - count - 1))
    ++count;
  return count;
}

SequenceData open_sequences(const std::filesystem::path& file, const DataOptions& given, Labels labels) {
  DataOptions options = given;
  options.task = lower(given.task);
  const TaskKind task = task_named(options.task);
  require(options.task.empty() || (task != TaskKind::none && task != TaskKind::tag && task != TaskKind::lm),
          "Sequences of numbers serve classify, forecast, regress and ctc, not ", quote(options.task), ".");
  require(options.future.empty() || task == TaskKind::none || task == TaskKind::forecast,
          "--future is for --task forecast, not ", options.task, ".");
  DataOptions unforced = options;
  if (options.format == "ucr") unforced.format.clear();  // a sequence a row, in whatever kind of file
  const std::string format = infer_format(file, unforced);
  SequenceData data;
  if (format == "npy" || format == "npz") {
    data = read_array_sequences(file, options, labels);
  } else {
    if (task == TaskKind::ctc)
      fail_at(file.string(), 0, "CTC takes a .npz file with features and transcripts.");
    TextFile input(file, options);
    data = format == "ts" ? read_ts(input, options, labels) : read_table(input, options, labels);
    data.warnings.insert(data.warnings.begin(), input.warnings().begin(), input.warnings().end());
  }
  if (data.options.format.empty()) data.options.format = format;
  if (data.inputs.width() + data.targets.width() > 0) data.options.text.clear();
  if (task_named(data.options.task) == TaskKind::classify && data.ids.empty())
    merge_misspelt_labels(data, file.string());
  warn_of_values(data, file.string());

  const auto unlabelled = static_cast<std::size_t>(
      std::count(data.label_ids.begin(), data.label_ids.end(), SequenceData::no_label));
  if (unlabelled > 0 && labels == Labels::required) {
    if (data.labels.empty())
      fail_at(file.string(), 0, "no sequence has a label. Name the column of classes with --target.");
    data.warnings.push_back(concat(file.string(), ": ",
                                   counted(unlabelled, data.labels_per_step ? "step" : "sequence"),
                                   " without a label stay out of loss and metrics."));
  }
  if (data.labels.empty()) data.label_ids.clear();
  return data;
}

SequenceData read_sequences(const std::filesystem::path& file, const DataOptions& options, Labels labels) {
  SequenceData data = open_sequences(file, options, labels);
  for (Table* table : {&data.inputs, &data.targets}) {
    table->load();
    remove_offsets(*table, file.string(), data.warnings);
  }
  return data;
}

}  // namespace trainer
