#include <array>
#include <cmath>

#include <trainer/detail/utf8.hpp>
#include <trainer/inspect.hpp>
#include <trainer/sequence_data.hpp>
#include <trainer/text_data.hpp>

#include "readers.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer {

using namespace internal;
using detail::count_characters;

namespace {

void add_sequence(Inspection& found, std::size_t length) {
  found.shortest = found.sequences++ == 0 ? length : std::min(found.shortest, length);
  found.longest = std::max(found.longest, length);
  found.steps += length;
}

void add_labels(Inspection& found, const Vocabulary& labels, const std::vector<std::int32_t>& ids) {
  const std::vector<std::size_t> counts = count_ids(ids, labels.size());
  found.labels = labels.words();
  const auto key = [](const std::string& label) {
    return std::pair(parse_plain(label), std::string_view(label));
  };
  std::ranges::sort(found.labels, [&](const auto& a, const auto& b) { return key(a) < key(b); });
  for (const std::string& label : found.labels) found.label_counts.push_back(counts[labels.find(label)]);
}

void add_columns(Inspection& found, const Table& table, const std::string& role) {
  const std::size_t start = found.columns.size();
  for (const Column& column : table.columns)
    found.columns.push_back({column.name, role, NAN, NAN, NAN, 0, column.categories.words()});
  ColumnSummary* summaries = found.columns.data() + start;
  for_each_row(table, [&](std::size_t /*row*/, const float* values) {
    for (std::size_t i = 0; i < table.width(); ++i) {
      ColumnSummary& summary = summaries[i];
      summary.missing += std::isnan(values[i]);
      if (!summary.categories.empty() || std::isnan(values[i])) continue;
      if (std::isnan(summary.first)) summary.min = summary.max = summary.first = values[i];
      summary.min = std::min(summary.min, values[i]);
      summary.max = std::max(summary.max, values[i]);
    }
  });
  for (std::size_t i = 0; i < table.width(); ++i) {
    const double offset = table.columns[i].offset;
    if (offset == 0) continue;
    // The float's shortest digits, so that 1e9 + 0.1 doesn't show the float's error.
    const auto restore = [&](float& value) {
      const double exact = offset + parse_double(format_number(value)).value_or(value);
      value = static_cast<float>(exact);
      return exact;
    };
    summaries[i].exact = {restore(summaries[i].min), restore(summaries[i].max), restore(summaries[i].first)};
  }
}

Inspection inspect_sequences(const SequenceData& data) {
  Inspection found{.options = data.options, .skipped_rows = data.skipped_rows, .warnings = data.warnings};
  for (std::size_t i = 0; i < data.sequences(); ++i) {
    add_sequence(found, data.options.text.empty() ? data.length(i) : count_characters(data.text_of(i)));
  }
  if (task_named(data.options.task) == TaskKind::classify) add_labels(found, data.labels, data.label_ids);
  if (data.labels.empty() && data.targets.columns.empty())
    found.warnings.emplace_back(
        "no labels or targets were found; to train on this file, name them with --target");
  add_columns(found, data.inputs, "input");
  add_columns(found, data.targets, "target");
  if (const std::vector<double>& times = data.timeline.times; !times.empty()) {
    const auto [first, last] = std::minmax_element(times.begin(), times.end());
    found.first_time = data.timeline.label(first - times.begin());
    found.last_time = data.timeline.label(last - times.begin());
  }
  return found;
}

// Unlike detail::Json, these escape all control characters, and write whole floats without a fraction.
std::string json(std::string_view text) {
  std::string result = "\"";
  for (const char32_t c : detail::decode_utf8(text)) {
    if (c == '"' || c == '\\') result += '\\';
    if (is_control(c)) {
      result += concat("\\u00", "0123456789"[c / 16], "0123456789abcdef"[c % 16]);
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

/// A column's least, greatest and first value, as `show` writes a float.
std::array<std::string, 3> extremes(const ColumnSummary& column, std::string (*show)(float)) {
  if (!column.exact) return {show(column.min), show(column.max), show(column.first)};
  return {format_number(column.exact->min), format_number(column.exact->max),
          format_number(column.exact->first)};
}

}  // namespace

Inspection inspect(const std::filesystem::path& file, const DataOptions& options) {
  const std::string format = infer_format(file, options);
  const bool is_words =
      format == "text" || format == "conllu" || format == "columns" || format == "sentences";
  Inspection found{.options = options};
  if (is_words || !options.task.empty()) found.options.task = infer_task(file, options);
  if (task_named(found.options.task) == TaskKind::lm) {
    const PlainText text = read_text(file, options);
    add_sequence(found, count_characters(text.text));
    found.warnings = text.warnings;
  } else if (task_named(found.options.task) == TaskKind::tag) {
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
        open_sequences(file, options, names_columns ? Labels::required : Labels::optional));
  }
  found.options.format = format;
  return found;
}

std::string to_json(const Inspection& inspection) {
  std::string columns;
  for (const ColumnSummary& column : inspection.columns) {
    const auto [min, max, first] = extremes(column, json);
    columns += concat(columns.empty() ? "" : ",", "\n    ", json(column.name),
                      ": {\"role\": ", json(column.role), ", \"min\": ", min, ", \"max\": ", max,
                      ", \"first\": ", first, ", \"missing\": ", column.missing,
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
  if (options.per_step) add("per_step", *options.per_step ? "true" : "false");
  if (!options.future.empty()) add("future", json(options.future));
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
  add("format", concat(options.format, options.format == "ucr" ? " (a sequence a row)" : "",
                       options.encoding.empty() ? "" : ", " + options.encoding,
                       options.delimiter.empty() ? "" : ", delimiter " + quote(options.delimiter),
                       options.header ? (*options.header ? ", with a header" : ", no header") : ""));
  add("sequences", concat(inspection.sequences));
  add("steps", inspection.sequences == 1 ? concat(inspection.steps)
                                         : concat(inspection.steps, " (", inspection.shortest, " to ",
                                                  inspection.longest, " a sequence)"));
  add("target", quote_list(options.target) + (options.per_step.value_or(false) ? ", for each step" : ""));
  add("future", quote_list(options.future));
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
    const auto [min, max, first] = extremes(column, [](float value) { return concat(value); });
    add("  " + column.name, concat(column.role, ", ",
                                   column.categories.empty() ? concat(min, " to ", max, ", first ", first)
                                                             : "categories " + quote_list(column.categories),
                                   ", ", column.missing, " missing"));
  }
  return text;
}

}  // namespace trainer
