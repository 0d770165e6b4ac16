
#include "readers.hpp"
#include "table/cells.hpp"
#include "table/column_index.hpp"
#include "table/grouping.hpp"
#include "table/role_inference.hpp"
#include "table/time_columns.hpp"
#include "table/timeline.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// As one option. Several names lose their own commas, which they are found without.
std::string joined_names(const Layout& layout, const Indices& columns) {
  std::string option;
  for (std::string name : layout.names_of(columns)) {
    if (columns.size() > 1) std::erase(name, ',');
    option += concat(option.empty() ? "" : ",", name);
  }
  return option;
}

DataOptions settled_options(DataOptions options, const TextFile& file, const Layout& layout,
                            const Roles& roles) {
  const char delimiter = layout.dialect.json_keys ? '\0' : layout.dialect.delimiter;
  options.task = name_of(roles.task);
  options.format = roles.sequence_per_row ? "ucr" : "table";
  options.encoding = file.encoding();
  options.delimiter = delimiter == '\t'  ? "tab"
                      : delimiter == ' ' ? "space"
                                         : std::string(delimiter != 0, delimiter);
  options.header = !layout.header.empty();
  options.target = layout.names_of(roles.targets);
  options.features = layout.names_of(roles.sequence_per_row ? Indices() : roles.inputs);
  options.future = layout.names_of(roles.future);
  options.time = layout.names_of(roles.time);
  options.id = joined_names(layout, roles.ids);
  options.text = joined_names(layout, roles.texts);
  options.categories.clear();
  for (const Indices* columns : {&roles.inputs, &roles.targets}) {
    for (const std::size_t column : *columns) {
      if (roles.categorical[column]) options.categories.push_back(layout.names[column]);
    }
  }
  return options;
}

/// Reads a table's rows as their roles say, and puts them together as sequences.
class TableLoader {
 public:
  TableLoader(TextFile& file, const Layout& layout, const Profile& profile, Roles roles,
              const DataOptions& options)
      : file_(file),
        layout_(layout),
        roles_(std::move(roles)),
        data_{.options = settled_options(options, file, layout, roles_)},
        has_series_in_rows_(roles_.sequence_per_row && roles_.task == TaskKind::forecast),
        labelled_(roles_.task == TaskKind::classify && !roles_.targets.empty()),
        step_times_(has_series_in_rows_ ? order_steps() : Timeline()),
        inputs_(file, layout, profile, roles_, roles_.inputs, options,
                has_series_in_rows_       ? "value"
                : roles_.sequence_per_row ? "1"
                                          : ""),
        targets_(file, layout, profile, roles_, labelled_ ? Indices() : roles_.targets, options),
        clock_(file, layout, profile, roles_.time),
        missing_(options.missing) {
    owners_.reserve(roles_.ids.empty() ? 0 : profile.rows);
    data_.timeline.dates = clock_.gives_dates();
    data_.timeline.times.reserve(roles_.time.empty() ? 0 : profile.rows);
    data_.label_ids.reserve(labelled_ ? profile.rows : 0);
    data_.text.reserve(roles_.texts.empty() ? 0 : file.bytes());
    for (const std::string& name : layout.names_of(roles_.ids.empty() ? roles_.row_names : roles_.ids))
      data_.id_columns.push_back({name});
  }

  SequenceData run() {
    read_rows();
    if (inputs_.should_centre() || targets_.should_centre()) read_values_again();
    data_.inputs = inputs_.finish(has_series_in_rows_, data_.warnings);
    data_.targets = targets_.finish(roles_.task == TaskKind::forecast, data_.warnings);
    warn_of_spellings(data_.ids, "the ids", file_);
    for (const Column& column : data_.inputs.columns)
      warn_of_spellings(column.categories, concat("in column ", quote(column.name), ", the categories"),
                        file_);
    if (roles_.sequence_per_row) {
      lay_out_rows();
    } else if (roles_.texts.empty()) {
      group_rows(data_, rows_, owners_, file_);
      if (!roles_.ids.empty()) merge_misspelt_labels(data_, file_.name());
      if (roles_.task == TaskKind::classify) settle_labels(data_, file_);
      if (roles_.task == TaskKind::regress) settle_targets(data_, file_);
    }
    measure_timeline(data_, file_);
    return std::move(data_);
  }

 private:
  /// If the names of a series' steps are their times, returns those, and puts the steps in their order.
  Timeline order_steps() {
    const auto read_times = [&] {
      return times_in_names(file_, layout_.names_of(roles_.inputs), data_.options);
    };
    const std::vector<double> times = layout_.header.empty() ? std::vector<double>() : read_times().times;
    if (times.empty()) return {};
    std::vector<double> by_column(layout_.width());
    for (std::size_t i = 0; i < times.size(); ++i) by_column[roles_.inputs[i]] = times[i];
    std::ranges::sort(roles_.inputs, [&](auto a, auto b) {
      return std::pair(by_column[a], a) < std::pair(by_column[b], b);
    });
    return read_times();
  }

  /// The row's time, if it has all that places it in a sequence.
  std::optional<Date> place(const Cells& cells) const {
    if (std::ranges::any_of(roles_.ids, [&](std::size_t i) { return cells[i].empty(); })) return std::nullopt;
    return roles_.time.empty() ? Date{} : clock_.read(cells);
  }

  void read_values(const Cells& cells, std::size_t line, std::size_t row) {
    const std::size_t sequence = owners_.empty() ? 0 : owners_[row];
    inputs_.read(cells, line, sequence);
    targets_.read(cells, line, sequence);
  }

  void add_row(const Cells& cells, std::size_t line, const Date& time) {
    if (!roles_.time.empty()) add_time(data_.timeline, time);
    if (!roles_.ids.empty()) owners_.push_back(sequence_of(cells, roles_.ids, data_));
    if (has_series_in_rows_ && !owners_.empty() && owners_.back() != rows_) {
      fail_at(file_.name(), line, "each row is read as a series, but ",
              quote(data_.ids[static_cast<int>(owners_.back())]),
              " has another. Name all columns that tell series apart with --id, or pass --format table if "
              "each row is a step.");
    }
    for (std::size_t i = 0; i < roles_.row_names.size(); ++i)
      data_.id_columns[i].values.emplace_back(cells[roles_.row_names[i]]);
    read_values(cells, line, rows_++);
    if (labelled_) {
      const std::string_view label = cells[roles_.targets[0]];
      data_.label_ids.push_back(missing_.matches_label(label) ? SequenceData::no_label
                                                              : data_.labels.add(canonical_label(label)));
    }
    for (const std::size_t column : roles_.texts) {
      if (data_.text.size() > data_.starts.back() && !cells[column].empty()) data_.text += '\n';
      data_.text += cells[column];
    }
    if (!roles_.texts.empty()) data_.starts.push_back(static_cast<std::uint32_t>(data_.text.size()));
  }

  void read_rows() {
    Rows rows(file_, layout_);
    Tally unplaced;
    while (rows.next()) {
      const Cells& cells = rows.cells();
      if (const auto time = place(cells)) {
        add_row(cells, rows.line(), *time);
      } else {
        unplaced.add(rows.line(), roles_.time.empty() || clock_.read(cells) ? "" : cells[roles_.time[0]]);
      }
    }
    data_.skipped_rows = rows.report() + unplaced.count;
    if (unplaced.count == 0) return;
    const std::string finding =
        concat(counted(unplaced.count, "row"), " without a readable time", roles_.ids.empty() ? "" : " or id",
               ", such as ", quote(unplaced.example));
    if (rows_ == 0 || unplaced.count > std::max<std::size_t>(5, rows_ / 50)) {
      fail_at(file_.name(), unplaced.line, "there are ", finding,
              ". Mend them, or pass --date-format, --time or --id.");
    }
    file_.warn(unplaced.line, "skipped ", finding, ".");
  }

  void read_values_again() {
    inputs_.centre();
    targets_.centre();
    std::size_t row = 0;
    for (Rows rows(file_, layout_); row < rows_ && rows.next();) {
      if (place(rows.cells())) read_values(rows.cells(), rows.line(), row++);
    }
    if (row < rows_) file_.refuse("the file changed while it was read. Try again.");
  }

  void lay_out_rows() {
    for (std::size_t row = 1; row <= rows_; ++row)
      data_.starts.push_back(static_cast<std::uint32_t>(row * roles_.inputs.size()));
    data_.timeline = {.dates = step_times_.dates};
    data_.targets_per_step = has_series_in_rows_;
    if (has_series_in_rows_) std::swap(data_.inputs, data_.targets);
    trim_padding(data_, file_.name());
    for (std::size_t i = 0; has_series_in_rows_ && i < rows_; ++i) {
      const std::size_t length = data_.length(i);
      if (length == 0) {
        file_.refuse("series ", data_.ids.empty() ? concat(i + 1) : quote(data_.ids[static_cast<int>(i)]),
                     " has no values. Remove its row.");
      }
      const auto append = [&](auto& to, const auto& from) {
        to.insert(to.end(), from.begin(), from.begin() + std::min(length, from.size()));
      };
      append(data_.timeline.times, step_times_.times);
      append(data_.timeline.utc_offsets, step_times_.utc_offsets);
    }
  }

  TextFile& file_;
  const Layout& layout_;
  Roles roles_;
  SequenceData data_;
  bool has_series_in_rows_;
  bool labelled_;
  Timeline step_times_;  ///< Of a series a row, if the header has them.
  CellReader inputs_, targets_;
  TimeReader clock_;
  MissingValues missing_;
  std::size_t rows_ = 0;
  std::vector<std::uint32_t> owners_;  ///< Each row's sequence, if there are ids.
};

/// Texts to classify may come one a line, where commas and quotation marks are only text.
bool is_bare_text(const Layout& layout, const DataOptions& options) {
  const ColumnIndex index(layout);
  const std::vector<std::string> names = index.names_in(options.text);
  const bool by_number = parse_digits(names[0]).has_value();
  if (!options.delimiter.empty() || layout.dialect.delimiter == '\t') return false;
  if (!layout.header.empty() && !by_number)
    return std::ranges::none_of(names, [&](const auto& name) { return index.find(name).has_value(); });
  return layout.dialect.json_keys || !by_number || !layout.has_values();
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
  DataOptions wanted = options;
  if (labels == Labels::optional && !options.text.empty() && is_bare_text(layout, options)) {
    const auto text = std::ranges::find_if(layout.header, is_text_name);
    if (text != layout.header.end() && (layout.width() > 1 || layout.dialect.json_keys)) {
      file.warn(0, "the texts are read from column ", quote(*text), ". --text names another.");
      wanted.text = *text;
      wanted.target = {"none"};
    } else if (!layout.dialect.json_keys) {
      if (layout.width() > 1)
        file.warn(0, "each whole line is read as a text. If the file has columns, pass --delimiter.");
      return read_bare_text(file, options);
    }
  }
  const Profile profile = profile_table(file, layout, wanted);
  const Roles roles = RoleInference(file, layout, profile, wanted, labels).run();
  SequenceData data = TableLoader(file, layout, profile, roles, wanted).run();
  // A file to predict from, whose options name its columns, may have any labels.
  const bool uses_labels = labels == Labels::required || options.target.empty();
  if (!data.labels.empty() && uses_labels && !roles.categorical[roles.targets[0]])
    refuse_label_lists(data.labels, layout.names[roles.targets[0]], file.name());
  return data;
}

TaskKind infer_table_task(TextFile& file, const DataOptions& options) {
  const Layout layout = find_layout(file, find_dialect(file, options), options);
  return RoleInference(file, layout, profile_table(file, layout, options), options, Labels::required)
      .run()
      .task;
}

}  // namespace trainer::internal
