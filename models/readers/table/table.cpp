#include <cmath>
#include <numeric>

#include "readers.hpp"
#include "table/roles.hpp"
#include "table/time_columns.hpp"
#include "table/timeline.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

constexpr float no_value = std::numeric_limits<float>::quiet_NaN();

/// Reads some of a row's cells into a Table.
class CellReader {
 public:
  CellReader(TextFile& file, const Layout& layout, const Profile& profile, const Roles& roles,
             const std::vector<std::size_t>& columns, const DataOptions& options)
      : file_(file), profile_(profile), missing_(options.missing) {
    for (const std::size_t column : columns) {
      const bool categorical = roles.categorical[column];
      sources_.push_back(
          {column, categorical, categorical ? '.' : settle_decimal(file, layout, profile, column)});
      table_.columns.push_back({layout.names[column]});
    }
    table_.values.reserve(profile.rows * columns.size());
  }

  void read(const Cells& cells, std::size_t line) {
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      const std::string_view cell = cells[sources_[i].column];
      table_.values.push_back(sources_[i].categorical ? category(cell, i, line)
                                                      : number(cell, sources_[i], line));
    }
  }

  Table finish() {
    for (std::size_t i = 0, warned = 0; i < sources_.size() && warned < 20; ++i) {
      const std::string name = quote(table_.columns[i].name);
      const Tally& strays = sources_[i].strays;
      const std::string& unit = profile_.columns[sources_[i].column].unit;
      if (strays.count > 0) {
        file_.warn(strays.line, concat(quote(strays.example), " in column ", name,
                                       " is not a number like the others, and counts as missing (",
                                       counted(strays.count, "such cell"), ")."));
      }
      if (!unit.empty() && !sources_[i].categorical)
        file_.warn(0, concat("column ", name, " is read without its unit ", quote(unit), "."));
      warned += strays.count > 0 || !unit.empty();
    }
    return std::move(table_);
  }

 private:
  struct Source {
    std::size_t column;
    bool categorical;
    char decimal;
    Tally strays;
  };

  float number(std::string_view cell, Source& source, std::size_t line) {
    if (missing_.matches(cell)) return no_value;
    auto parsed = parse_number(cell, source.decimal);
    // A cell that reads only with the other mark, such as 1,5 among 2.5 and 3.5, is not ambiguous.
    if (!parsed) parsed = parse_number(cell, source.decimal == '.' ? ',' : '.');
    if (!parsed || (!parsed->unit.empty() && parsed->unit != profile_.columns[source.column].unit)) {
      source.strays.add(line, cell);
      return no_value;
    }
    return missing_.matches(parsed->value) ? no_value : static_cast<float>(parsed->value);
  }

  float category(std::string_view cell, std::size_t i, std::size_t line) {
    if (missing_.matches_label(cell)) return no_value;
    const int id = table_.columns[i].categories.add(canonical_label(cell));
    if (id >= data_limits::categories) {
      fail_at(file_.name(), line,
              concat("column ", quote(table_.columns[i].name), " has more than the limit of ",
                     data_limits::categories, " categories. Leave it out with --ignore."));
    }
    return static_cast<float>(id);
  }

  TextFile& file_;
  const Profile& profile_;
  MissingValues missing_;
  std::vector<Source> sources_;
  Table table_;
};

/// Moves row order[i] to row i, in place.
template <class T>
void reorder_rows(std::vector<T>& values, const std::vector<std::uint32_t>& order) {
  const std::size_t width = values.size() / order.size();
  std::vector<bool> placed(order.size());
  const auto row = [&](std::size_t i) { return values.begin() + i * width; };
  for (std::size_t start = 0; start < order.size() && width > 0; ++start) {
    for (std::size_t i = start; !placed[i]; i = order[i]) {
      placed[i] = true;
      if (order[i] != start) std::swap_ranges(row(i), row(i + 1), row(order[i]));
    }
  }
}

/// Brings each sequence's rows together, in the order of time. `owners` has each row's sequence, if there are
/// ids.
void group_rows(SequenceData& data, std::size_t rows, const std::vector<std::uint32_t>& owners,
                TextFile& file) {
  data.starts.assign(std::max(data.ids.size(), 1) + 1, 0);
  for (std::size_t row = 0; row < rows; ++row) ++data.starts[owners.empty() ? 1 : owners[row] + 1];
  std::partial_sum(data.starts.begin(), data.starts.end(), data.starts.begin());

  const std::vector<double>& times = data.timeline.times;
  const auto earlier = [&](std::uint32_t a, std::uint32_t b) {
    return !times.empty() && times[a] < times[b];
  };
  bool in_order = std::is_sorted(owners.begin(), owners.end());
  for (std::uint32_t row = 1; row < rows && in_order; ++row) {
    in_order = !earlier(row, row - 1) || (!owners.empty() && owners[row] != owners[row - 1]);
  }
  if (in_order) return;

  std::vector<std::uint32_t> order(rows);
  std::vector<std::uint32_t> next = data.starts;
  for (std::uint32_t row = 0; row < rows; ++row) order[next[owners.empty() ? 0 : owners[row]]++] = row;
  bool reversed = false, shuffled = false;
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const auto first = order.begin() + data.starts[sequence],
               last = order.begin() + data.starts[sequence + 1];
    if (std::is_sorted(first, last, earlier)) continue;
    if (std::is_sorted(std::reverse_iterator(last), std::reverse_iterator(first), earlier)) {
      std::reverse(first, last);
      reversed = true;
    } else {
      std::sort(first, last, [&](auto a, auto b) { return std::pair(times[a], a) < std::pair(times[b], b); });
      shuffled = true;
    }
  }
  if (reversed || shuffled) {
    file.warn(0, concat(shuffled ? "the rows are out of order" : "the newest row comes first",
                        ", so rows are sorted by ", quote_list(data.options.time),
                        ". --time none keeps their order."));
  }
  reorder_rows(data.inputs.values, order);
  reorder_rows(data.targets.values, order);
  reorder_rows(data.label_ids, order);
  reorder_rows(data.timeline.times, order);
  data.file_rows = std::move(order);
}

/// From a label a row to one a sequence. It is enough that one of a sequence's rows has it.
void collapse_labels(SequenceData& data, const TextFile& file) {
  if (data.label_ids.empty()) return;
  std::vector<std::int32_t> labels(data.sequences(), SequenceData::no_label);
  for (std::size_t sequence = 0; sequence < labels.size(); ++sequence) {
    for (std::size_t row = data.starts[sequence]; row < data.starts[sequence + 1]; ++row) {
      const std::int32_t label = data.label_ids[row];
      if (label == SequenceData::no_label) continue;
      if (labels[sequence] != SequenceData::no_label && labels[sequence] != label) {
        fail_at(file.name(), 0,
                concat("sequence ", data.ids.empty() ? "1" : quote(data.ids[static_cast<int>(sequence)]),
                       " has the classes ", quote(data.labels[labels[sequence]]), " and ",
                       quote(data.labels[label]), ", but may have only one. Check --id and --target."));
      }
      labels[sequence] = label;
    }
  }
  data.label_ids = std::move(labels);
}

/// Targets that never change within a sequence are the sequence's.
void collapse_targets(SequenceData& data) {
  const std::size_t width = data.targets.width();
  if (width == 0 || data.sequences() < 2) return;
  std::vector<float> values(data.sequences() * width, no_value);
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    for (std::size_t i = data.starts[sequence] * width; i < data.starts[sequence + 1] * width; ++i) {
      float& kept = values[sequence * width + i % width];
      const float value = data.targets.values[i];
      if (std::isnan(kept)) kept = value;
      if (!std::isnan(value) && value != kept) return;
    }
  }
  data.targets.values = std::move(values);
  data.targets_per_step = false;
}

DataOptions settled_options(DataOptions options, const TextFile& file, const Layout& layout,
                            const Roles& roles) {
  const auto names = [&](const std::vector<std::size_t>& columns) {
    std::vector<std::string> found;
    found.reserve(columns.size());
    for (const std::size_t column : columns) found.push_back(layout.names[column]);
    return found;
  };
  const char delimiter = layout.dialect.delimiter;
  options.task = roles.task;
  options.format = roles.sequence_per_row ? "ucr" : "table";
  options.encoding = file.encoding();
  options.delimiter = delimiter == '\t'  ? "tab"
                      : delimiter == ' ' ? "space"
                                         : std::string(delimiter != 0, delimiter);
  options.header = !layout.header.empty();
  options.target = names(roles.targets);
  options.features = roles.sequence_per_row ? std::vector<std::string>() : names(roles.inputs);
  options.time = names(roles.time);
  options.id = roles.id ? layout.names[*roles.id] : "";
  options.text = roles.text ? layout.names[*roles.text] : "";
  options.categories.clear();
  for (const std::size_t column : roles.inputs) {
    if (roles.categorical[column]) options.categories.push_back(layout.names[column]);
  }
  return options;
}

SequenceData load(TextFile& file, const Layout& layout, const Profile& profile, const Roles& roles,
                  const DataOptions& options) {
  SequenceData data{.options = settled_options(options, file, layout, roles)};
  const bool labelled = roles.task == "classify" && !roles.targets.empty();
  CellReader inputs(file, layout, profile, roles, roles.inputs, options);
  CellReader targets(file, layout, profile, roles, labelled ? std::vector<std::size_t>() : roles.targets,
                     options);
  const TimeReader clock(file, layout, profile, roles.time);
  const MissingValues missing(options.missing);
  std::vector<std::uint32_t> owners;
  owners.reserve(roles.id ? profile.rows : 0);
  data.timeline.dates = clock.gives_dates();
  data.timeline.times.reserve(roles.time.empty() ? 0 : profile.rows);
  data.label_ids.reserve(labelled ? profile.rows : 0);
  data.text.reserve(roles.text ? file.bytes() : 0);

  Rows rows(file, layout);
  Tally unplaced;
  std::size_t count = 0;
  while (rows.next()) {
    const Cells& cells = rows.cells();
    const auto time = roles.time.empty() ? 0 : clock.read(cells);
    if (!time || (roles.id && cells[*roles.id].empty())) {
      unplaced.add(rows.line(), time ? "" : cells[roles.time[0]]);
      continue;
    }
    ++count;
    if (!roles.time.empty()) data.timeline.times.push_back(*time);
    if (roles.id) owners.push_back(data.ids.add(cells[*roles.id]));
    inputs.read(cells, rows.line());
    targets.read(cells, rows.line());
    if (labelled) {
      const std::string_view label = cells[roles.targets[0]];
      data.label_ids.push_back(missing.matches_label(label) ? SequenceData::no_label
                                                            : data.labels.add(canonical_label(label)));
    }
    if (roles.text)
      data.starts.push_back(static_cast<std::uint32_t>((data.text += cells[*roles.text]).size()));
  }
  data.skipped_rows = rows.report() + unplaced.count;
  if (unplaced.count > 0) {
    const std::string finding = concat(counted(unplaced.count, "row"), " without a readable time",
                                       roles.id ? " or id" : "", ", such as ", quote(unplaced.example));
    if (count == 0 || unplaced.count > std::max<std::size_t>(5, count / 50)) {
      fail_at(file.name(), unplaced.line,
              concat("there are ", finding, ". Mend them, or pass --date-format, --time or --id."));
    }
    file.warn(unplaced.line, concat("skipped ", finding, "."));
  }
  data.inputs = inputs.finish();
  data.targets = targets.finish();

  if (roles.sequence_per_row) {
    for (std::size_t row = 1; row <= count; ++row)
      data.starts.push_back(static_cast<std::uint32_t>(row * roles.inputs.size()));
    data.inputs.columns = numbered_columns(1);
    data.timeline = {};
    data.ids = {};
    data.targets_per_step = false;
    trim_padding(data, file.name());
  } else if (!roles.text) {
    group_rows(data, count, owners, file);
    if (roles.id) merge_misspelt_labels(data, file.name());
    collapse_labels(data, file);
    if (roles.task == "regress") collapse_targets(data);
    measure_timeline(data, file);
  }
  return data;
}

/// Texts to classify may come one a line, where commas and quotation marks are only text.
bool is_bare_text(const Layout& layout, const DataOptions& options) {
  if (!options.delimiter.empty() || layout.dialect.delimiter == '\t') return false;
  if (!layout.header.empty() && !parse_digits(options.text)) return !find_column(layout, options.text);
  return !parse_digits(options.text) || !layout.has_values();
}

SequenceData read_bare_text(TextFile& file, DataOptions options) {
  options.text = "1";
  options.target = {"none"};
  options.header = options.header.value_or(false);
  const Layout layout = find_layout(file, {.delimiter = 0, .quotes = false}, options);
  SequenceData data{.options = std::move(options)};
  for (Records lines(file, layout.dialect); lines.next();) {
    if (lines.cells()[0].empty() || (*data.options.header && lines.line() < layout.first_line)) continue;
    data.starts.push_back(static_cast<std::uint32_t>((data.text += lines.cells()[0]).size()));
  }
  return data;
}

}  // namespace

SequenceData read_table(TextFile& file, const DataOptions& options, Labels labels) {
  const Layout layout = find_layout(file, find_dialect(file, options), options);
  if (labels == Labels::optional && !options.text.empty() && is_bare_text(layout, options)) {
    if (layout.width() > 1)
      file.warn(0, "each whole line is read as a text. If the file has columns, pass --delimiter.");
    return read_bare_text(file, options);
  }
  const Profile profile = profile_table(file, layout, options);
  return load(file, layout, profile, assign_roles(file, layout, profile, options, labels), options);
}

std::string infer_table_task(TextFile& file, const DataOptions& options) {
  const Layout layout = find_layout(file, find_dialect(file, options), options);
  return assign_roles(file, layout, profile_table(file, layout, options), options, Labels::required).task;
}

}  // namespace trainer::internal
