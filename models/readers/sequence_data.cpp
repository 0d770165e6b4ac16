#include <cmath>
#include <limits>

#include <trainer/detail/utf8.hpp>
#include <trainer/error.hpp>
#include <trainer/inspect.hpp>

#include "readers.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// A value that stands for "no value": all nines or the end of an integer's range, far from all the others.
std::optional<float> find_sentinel(const Table& table, std::size_t column) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto is_suspect = [](float value) {
    for (const float code : {99.F, 99.9F, 99.99F, 999.F, 999.9F, 999.99F, 999.25F, 9999.F, 9999.9F, 99999.F,
                             999999.F, 32767.F, 32768.F, 65535.F}) {
      if (std::abs(value) == code) return true;
    }
    return value == -200 || std::abs(value) >= 1e20F;
  };
  float low = infinity, high = -infinity, lowest = infinity, highest = -infinity;
  for (std::size_t row = 0, rows = table.rows(); row < rows; ++row) {
    const float value = table.at(row, column);
    if (std::isnan(value)) continue;
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
    if (std::abs(value) >= 99 && is_suspect(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  if (low > high) return std::nullopt;
  if (lowest < low && (low >= 0 || low - lowest > (high - low) / 2)) return lowest;
  return highest - high > (high - low) / 2 ? std::optional(highest) : std::nullopt;
}

void warn_of_values(SequenceData& data, const std::string& file) {
  std::vector<std::string> incomplete;
  std::size_t absent = 0, warned = 0;
  for (const Table* table : {&data.inputs, &data.targets}) {
    for (std::size_t column = 0; column < table->width(); ++column) {
      const std::string& name = table->columns[column].name;
      std::size_t missing = 0;
      for (std::size_t row = 0, rows = table->rows(); row < rows; ++row)
        missing += std::isnan(table->at(row, column));
      absent += missing;
      if (missing > 0) incomplete.push_back(name);
      if (missing * 2 > table->rows() && warned++ < 20) {
        data.warnings.push_back(concat(file, ": column ", quote(name), " is mostly empty (", missing, " of ",
                                       table->rows(), " values are missing)."));
      }
      const auto sentinel =
          table->columns[column].categories.empty() ? find_sentinel(*table, column) : std::nullopt;
      if (sentinel && warned++ < 20) {
        data.warnings.push_back(concat(file, ": column ", quote(name), " holds ", format_number(*sentinel),
                                       ", far from its other values. If that means no value, pass --missing=",
                                       format_number(*sentinel), "."));
      }
    }
  }
  if (absent == 0) return;
  data.warnings.push_back(
      concat(file, ": ", counted(absent, "missing value"), " in ", quote_list(incomplete),
             ". Inputs are filled from the past, and targets stay out of loss and metrics."));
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

}  // namespace

void merge_misspelt_labels(SequenceData& data, const std::string& file) {
  std::vector<std::size_t> counts(data.labels.size());
  for (const std::int32_t id : data.label_ids) {
    if (id != SequenceData::no_label) ++counts[id];
  }
  Vocabulary keys;
  std::vector<int> key_of, commonest;
  for (int id = 0; id < data.labels.size(); ++id) {
    const std::string label = detail::fold(data.labels[id]);
    const int key = keys.add(label.substr(0, label.size() - label.ends_with('.')));
    key_of.push_back(key);
    commonest.resize(keys.size(), id);
    if (counts[id] > counts[commonest[key]]) commonest[key] = id;
  }
  if (keys.size() == data.labels.size()) return;
  Vocabulary merged;
  std::vector<std::int32_t> renumbered;
  for (int id = 0; id < data.labels.size(); ++id) {
    const int common = commonest[key_of[id]];
    const bool is_rare = counts[id] * 5 <= counts[common];
    renumbered.push_back(merged.add(data.labels[is_rare ? common : id]));
    if (common == id || data.warnings.size() > 50) continue;
    data.warnings.push_back(concat(file, ": the class ", quote(data.labels[id]),
                                   is_rare ? " is taken for " : " is kept apart from ",
                                   quote(data.labels[common]), "."));
  }
  for (std::int32_t& id : data.label_ids) id = id == SequenceData::no_label ? id : renumbered[id];
  data.labels = std::move(merged);
}

std::vector<Column> numbered_columns(std::size_t count) {
  std::vector<Column> columns(count);
  for (std::size_t i = 0; i < count; ++i) columns[i].name = concat(i + 1);
  return columns;
}

std::string canonical_label(std::string_view cell) {
  // Codes such as 007, and numbers too long for a double, stay as they are.
  if (parse_digits(cell)) return std::string(cell);
  auto number = parse_number(cell, '.');
  if (!number) number = parse_number(cell, ',');
  return number && number->unit.empty() && !is_letter(cell.back()) ? format_number(number->value)
                                                                   : std::string(cell);
}

void shorten_sequences(SequenceData& data, const std::vector<std::uint32_t>& lengths) {
  shorten_rows(data.inputs, data.starts, lengths);
  if (data.targets_per_step) shorten_rows(data.targets, data.starts, lengths);
  for (std::size_t i = 0; i < lengths.size(); ++i) data.starts[i + 1] = data.starts[i] + lengths[i];
}

void trim_padding(SequenceData& data, const std::string& file) {
  const auto is_empty = [](const Table& table, std::size_t row) {
    const auto first = table.values.begin() + row * table.width();
    return std::all_of(first, first + table.width(), [](float value) { return std::isnan(value); });
  };
  std::vector<std::uint32_t> lengths(data.sequences());
  std::size_t padded = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    std::uint32_t end = data.starts[i + 1];
    while (end > data.starts[i] && is_empty(data.inputs, end - 1) &&
           (!data.targets_per_step || is_empty(data.targets, end - 1)))
      --end;
    lengths[i] = end - data.starts[i];
    padded += end < data.starts[i + 1];
  }
  shorten_sequences(data, lengths);
  if (padded == 0) return;
  data.warnings.push_back(concat(file, ": missing values at the end are taken for padding in ",
                                 counted(padded, "sequence"), "."));
}

}  // namespace trainer::internal

namespace trainer {

SequenceData read_sequences(const std::filesystem::path& file, const DataOptions& options, Labels labels) {
  using namespace internal;
  if (!is_one_of(options.task, {"", "classify", "forecast", "regress", "ctc"})) {
    throw InvalidArgument(concat("Sequences of numbers serve classify, forecast, regress and ctc, not ",
                                 quote(options.task), "."));
  }
  DataOptions unforced = options;
  if (options.format == "ucr") unforced.format.clear();  // a sequence a row, in whatever kind of file
  const std::string format = infer_format(file, unforced);
  SequenceData data;
  if (format == "npy" || format == "npz") {
    data = read_array_sequences(file, options, labels);
  } else {
    if (options.task == "ctc")
      fail_at(file.string(), 0, "CTC takes a .npz file with features and transcripts.");
    TextFile input(file, options);
    data = format == "ts" ? read_ts(input, options, labels) : read_table(input, options, labels);
    data.warnings.insert(data.warnings.begin(), input.warnings().begin(), input.warnings().end());
  }
  if (data.options.format.empty()) data.options.format = format;
  if (data.inputs.width() + data.targets.width() > 0) data.options.text.clear();
  if (data.options.task == "classify" && data.ids.empty()) merge_misspelt_labels(data, file.string());
  warn_of_values(data, file.string());

  const auto unlabelled = static_cast<std::size_t>(
      std::count(data.label_ids.begin(), data.label_ids.end(), SequenceData::no_label));
  if (unlabelled > 0 && labels == Labels::required) {
    if (data.labels.empty())
      fail_at(file.string(), 0, "no sequence has a label. Name the column of classes with --target.");
    data.warnings.push_back(concat(file.string(), ": ", counted(unlabelled, "sequence"),
                                   " without a label stay out of loss and metrics."));
  }
  if (data.labels.empty()) data.label_ids.clear();
  return data;
}

}  // namespace trainer
