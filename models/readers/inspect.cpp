#include <cmath>
#include <limits>
#include <numeric>

#include <trainer/detail/utf8.hpp>
#include <trainer/inspect.hpp>
#include <trainer/sequence_data.hpp>
#include <trainer/text_data.hpp>

#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer {

using namespace internal;

namespace {

std::size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

void add_sequence(Inspection& found, std::size_t length) {
  found.shortest = found.sequences++ == 0 ? length : std::min(found.shortest, length);
  found.longest = std::max(found.longest, length);
  found.steps += length;
}

void add_labels(Inspection& found, const Vocabulary& labels, const std::vector<std::int32_t>& ids) {
  std::vector<std::size_t> counts(labels.size());
  for (const std::int32_t id : ids) {
    if (id >= 0) ++counts[id];
  }
  found.labels = labels.words();
  const auto key = [](const std::string& label) {
    return std::pair(parse_plain(label), std::string_view(label));
  };
  std::sort(found.labels.begin(), found.labels.end(),
            [&](const auto& a, const auto& b) { return key(a) < key(b); });
  for (const std::string& label : found.labels) found.label_counts.push_back(counts[labels.find(label)]);
}

void add_columns(Inspection& found, const Table& table, const std::string& role) {
  constexpr float none = std::numeric_limits<float>::quiet_NaN();
  for (std::size_t column = 0; column < table.width(); ++column) {
    ColumnSummary summary{
        table.columns[column].name, role, none, none, none, 0, table.columns[column].categories.words()};
    for (std::size_t row = 0, rows = table.rows(); row < rows; ++row) {
      const float value = table.at(row, column);
      summary.missing += std::isnan(value);
      if (!summary.categories.empty()) continue;
      if (std::isnan(summary.first)) summary.first = value;
      summary.min = std::fmin(summary.min, value);
      summary.max = std::fmax(summary.max, value);
    }
    found.columns.push_back(std::move(summary));
  }
}

Inspection inspect_sequences(const SequenceData& data) {
  Inspection found{.options = data.options, .skipped_rows = data.skipped_rows, .warnings = data.warnings};
  for (std::size_t i = 0; i < data.sequences(); ++i) {
    add_sequence(found, data.options.text.empty() ? data.length(i) : count_characters(data.text_of(i)));
  }
  if (data.options.task == "classify") add_labels(found, data.labels, data.label_ids);
  if (data.labels.empty() && data.targets.columns.empty())
    found.warnings.emplace_back(
        "no labels or targets were found; to train on this file, name them with --target");
  add_columns(found, data.inputs, "input");
  add_columns(found, data.targets, "target");
  if (const std::vector<double>& times = data.timeline.times; !times.empty()) {
    const auto [first, last] = std::minmax_element(times.begin(), times.end());
    found.first_time = data.timeline.to_string(*first);
    found.last_time = data.timeline.to_string(*last);
  }
  return found;
}

// This file writes one fixed shape of JSON, which is not worth a JSON library's time to compile.
std::string json(std::string_view text) {
  std::string result = "\"";
  for (const char32_t c : detail::decode_utf8(text)) {
    if (c == '"' || c == '\\') result += '\\';
    if (c < ' ') {
      result += concat("\\u00", c < 16 ? '0' : '1', "0123456789abcdef"[c % 16]);
    } else {
      detail::append_utf8(result, c);
    }
  }
  return result + '"';
}
std::string json(float value) { return std::isnan(value) ? "null" : format_number(value); }
std::string json(std::size_t value) { return concat(value); }

template <class T>
std::string json(const std::vector<T>& items) {
  std::string result;
  for (const T& item : items) result += (result.empty() ? "" : ", ") + json(item);
  return "[" + result + "]";
}

/// Without control characters, which a terminal would act on.
std::string printable(std::string text) {
  std::replace_if(text.begin(), text.end(), [](char c) { return static_cast<unsigned char>(c) < ' '; }, ' ');
  return text;
}

}  // namespace

Inspection inspect(const std::filesystem::path& file, const DataOptions& options) {
  const std::string format = infer_format(file, options);
  const bool is_words =
      format == "text" || format == "conllu" || format == "columns" || format == "sentences";
  Inspection found{.options = options};
  if (is_words || !options.task.empty()) found.options.task = infer_task(file, options);
  if (found.options.task == "lm") {
    const PlainText text = read_text(file, options);
    add_sequence(found, count_characters(text.text));
    found.warnings = text.warnings;
  } else if (found.options.task == "tag") {
    const TaggedText text = read_tagged(file, options, Labels::optional);
    for (std::size_t i = 0; i < text.sentences(); ++i)
      add_sequence(found, text.starts[i + 1] - text.starts[i]);
    add_labels(found, text.tags, text.tag_ids);
    found.skipped_rows = text.skipped_rows;
    found.warnings = text.warnings;
  } else {
    const bool names_columns = !options.target.empty() || !options.time.empty() || !options.id.empty() ||
                               !options.ignore.empty() || !options.text.empty();
    return inspect_sequences(
        read_sequences(file, options, names_columns ? Labels::required : Labels::optional));
  }
  found.options.format = format;
  return found;
}

std::string to_json(const Inspection& inspection) {
  std::string columns;
  for (const ColumnSummary& column : inspection.columns) {
    columns +=
        concat(columns.empty() ? "" : ",", "\n    ", json(column.name), ": {\"role\": ", json(column.role),
               ", \"min\": ", json(column.min), ", \"max\": ", json(column.max),
               ", \"first\": ", json(column.first), ", \"missing\": ", column.missing,
               column.categories.empty() ? "" : ", \"categories\": " + json(column.categories), "}");
  }
  const DataOptions& options = inspection.options;
  std::string text = "{";
  const auto add = [&](std::string_view key, const std::string& value) {
    text += concat(text.size() > 1 ? "," : "", "\n  ", json(key), ": ", value);
  };
  add("task", json(options.task));
  add("format", json(options.format));
  add("sequences", json(inspection.sequences));
  add("steps", json(inspection.steps));
  add("shortest", json(inspection.shortest));
  add("longest", json(inspection.longest));
  add("labels", json(inspection.labels));
  add("label_counts", json(inspection.label_counts));
  add("target", json(options.target));
  if (!options.text.empty()) add("text", json(options.text));
  if (!options.id.empty()) add("id", json(options.id));
  if (!inspection.first_time.empty()) {
    add("time", concat("{\"columns\": ", json(options.time), ", \"first\": ", json(inspection.first_time),
                       ", \"last\": ", json(inspection.last_time), "}"));
  }
  add("columns", concat("{", columns, columns.empty() ? "}" : "\n  }"));
  add("skipped_rows", json(inspection.skipped_rows));
  add("warnings", json(inspection.warnings));
  return text + "\n}";
}

std::string to_string(const Inspection& inspection) {
  const DataOptions& options = inspection.options;
  std::string text;
  const auto add = [&](std::string title, const std::string& value) {
    if (value.empty()) return;
    title.append(14 - std::min<std::size_t>(count_characters(title), 13), ' ');
    text += printable(title + value) + '\n';
  };
  add("task", options.task);
  add("format", concat(options.format, options.encoding.empty() ? "" : ", " + options.encoding,
                       options.delimiter.empty() ? "" : ", delimiter " + quote(options.delimiter),
                       options.header ? (*options.header ? ", with a header" : ", no header") : ""));
  add("sequences", concat(inspection.sequences));
  add("steps", inspection.sequences == 1 ? concat(inspection.steps)
                                         : concat(inspection.steps, " (", inspection.shortest, " to ",
                                                  inspection.longest, " a sequence)"));
  add("target", quote_list(options.target));
  add("text", options.text.empty() ? "" : quote(options.text));
  add("id", options.id.empty() ? "" : quote(options.id));
  if (!inspection.first_time.empty())
    add("time",
        concat(quote_list(options.time), ", from ", inspection.first_time, " to ", inspection.last_time));
  constexpr std::size_t shown = 50;
  std::string labels;
  for (std::size_t i = 0; i < std::min(inspection.labels.size(), shown); ++i) {
    labels += concat(i > 0 ? ", " : "", inspection.labels[i], " (", inspection.label_counts[i], ")");
  }
  add("labels", inspection.labels.size() > shown
                    ? concat(labels, " and ", inspection.labels.size() - shown, " more")
                    : labels);
  add("skipped rows", concat(inspection.skipped_rows));
  if (!inspection.columns.empty()) text += "columns\n";
  for (const ColumnSummary& column : inspection.columns) {
    add("  " + column.name,
        concat(column.role, ", ",
               column.categories.empty() ? concat(column.min, " to ", column.max, ", first ", column.first)
                                         : "categories " + quote_list(column.categories),
               ", ", column.missing, " missing"));
  }
  return text;
}

}  // namespace trainer
