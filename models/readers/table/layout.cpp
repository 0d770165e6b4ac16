#include "table/layout.hpp"

#include <array>
#include <map>

#include <trainer/vocabulary.hpp>

#include "table/dates.hpp"
#include "table/json_lines.hpp"
#include "table/names.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

struct Row {
  std::vector<std::string> cells;
  std::size_t line;
  bool after_gap;               ///< An empty row stands before it.
  std::size_t rows_before = 0;  ///< That aren't empty.

  std::string_view operator[](std::size_t i) const {
    return i < cells.size() ? cells[i] : std::string_view();
  }
  std::size_t filled() const { return cells.size() - std::count(cells.begin(), cells.end(), ""); }
};

/// The first rows that aren't empty. Of a long comment at the top, only the end is here, which may hold the
/// header.
using Sample = std::vector<Row>;

bool is_comment(const Row& row) {
  return row[0].starts_with("# ") || row[0].starts_with("##") ||
         (row[0].starts_with('#') && row.filled() == 1);
}

Sample take_sample(TextFile& file, const Dialect& dialect) {
  Sample sample;
  bool after_gap = false, in_comment = true;
  std::size_t bytes = 0, rows = 0;
  for (Records records(file, dialect); sample.size() < 300 && records.next();) {
    Row row{{records.cells().begin(), records.cells().end()}, records.line(), after_gap, rows};
    after_gap = row.filled() == 0;
    if (after_gap || row[0].starts_with("```") || row[0].starts_with("sep=")) continue;
    ++rows;
    in_comment = in_comment && is_comment(row);
    if (in_comment && sample.size() == 16) {
      sample.erase(sample.begin() + 1);
    } else {
      for (const std::string& cell : row.cells) bytes += sizeof(std::string) + cell.size();
    }
    sample.push_back(std::move(row));
    if (bytes > 1 << 20 && sample.size() >= 4) break;
  }
  return sample;
}

struct Width {
  std::size_t cells = 1;
  double share = 0;  ///< Of the rows from the first such row on.
};

Width usual_width(const Sample& sample) {
  std::map<std::size_t, std::size_t> rows_by_width;
  for (const Row& row : sample) rows_by_width[row.cells.size()] += !is_comment(row);
  Width width;
  std::size_t most = 0;
  for (const auto& [cells, rows] : rows_by_width) {
    if (rows >= most) std::tie(width.cells, most) = std::pair(cells, rows);
  }
  const auto first =
      std::ranges::find_if(sample, [&](const Row& row) { return row.cells.size() == width.cells; });
  if (most > 0) width.share = static_cast<double>(most) / static_cast<double>(sample.end() - first);
  return width;
}

bool is_value(CellKind kind) { return kind == CellKind::number || kind == CellKind::date; }

std::vector<CellKind> usual_kinds(const Sample& sample, std::size_t width) {
  std::vector<CellKind> kinds;
  for (std::size_t column = 0; column < width; ++column) {
    // Later rows weigh more, since titles and headers come first.
    std::array<std::size_t, 4> votes{};
    for (std::size_t i = 0; i < sample.size(); ++i) {
      if (sample[i].cells.size() >= width) votes[static_cast<int>(kind_of(sample[i][column]))] += i + 1;
    }
    votes[static_cast<int>(CellKind::missing)] = 0;
    kinds.push_back(static_cast<CellKind>(std::ranges::max_element(votes) - votes.begin()));
  }
  return kinds;
}

bool is_mostly_values(const Sample& sample, std::size_t width) {
  const std::vector<CellKind> kinds = usual_kinds(sample, width);
  return std::ranges::count_if(kinds, is_value) * 2 >= std::ssize(kinds);
}

/// How a row's cells compare with their columns of numbers and dates.
struct Fit {
  std::size_t agree = 0;
  std::size_t differ = 0;
};

Fit fit_of(const Row& row, const std::vector<CellKind>& kinds) {
  Fit fit;
  for (std::size_t column = 0; column < kinds.size(); ++column) {
    const CellKind kind = kind_of(row[column]);
    if (is_value(kinds[column]) && kind != CellKind::missing)
      ++(kind == kinds[column] ? fit.agree : fit.differ);
  }
  return fit;
}

/// "0,1,2,3", as pandas names columns, or "Country,1990,1991,1992,1993", with at most two other names.
bool counts_its_columns(const Row& row) {
  for (std::size_t start = 0; start < 3 && start < row.cells.size(); ++start) {
    const std::int64_t first = parse_digits(row[start]).value_or(-1);
    std::size_t run = 0;
    const bool may_start = first == 0 || first == 1 || (start > 0 && is_year(row[start]));
    while (may_start && row[start + run] == std::to_string(first + run)) ++run;
    const bool among_numbers = (start > 0 && is_number(row[0])) || is_number(row[start + run]);
    if (!among_numbers && run + 2 >= row.cells.size() &&
        (run >= 4 || (run > 0 && start == 1 && first == 0 && row[0].empty())))
      return true;
  }
  return false;
}

bool is_units_row(const Row& row) {
  const auto units = std::ranges::count_if(row.cells, is_unit_name);
  return static_cast<std::size_t>(units) * 2 > row.filled();
}

bool holds_a_named_column(const Row& row, const DataOptions& options) {
  Vocabulary keys;
  for (const std::string& cell : row.cells) keys.add(name_key(cell));
  for (const auto& names : {options.target,
                            options.features,
                            options.time,
                            options.future,
                            {options.id, options.text},
                            comma_separated(options.id),
                            comma_separated(options.text)}) {
    for (const std::string& name : names) {
      const bool is_name = name.find_first_not_of("0123456789,") != std::string::npos;
      if (is_name && keys.find(name_key(name)) != Vocabulary::absent) return true;
    }
  }
  return false;
}

/// Among texts, a header has short cells: the usual names, or a word that its column of labels never repeats.
bool is_header_of_texts(const Sample& sample, std::size_t at) {
  const std::vector<std::string>& cells = sample[at].cells;
  if (std::ranges::any_of(cells, [](const std::string& cell) { return cell.size() > 30; })) return false;
  for (std::size_t column = 0; column < cells.size(); ++column) {
    Vocabulary below;
    for (std::size_t i = at + 1; i < sample.size(); ++i) below.add(lower(sample[i][column]));
    if (below.find(lower(cells[column])) != Vocabulary::absent) continue;
    const bool holds_labels = static_cast<std::size_t>(below.size()) * 10 < sample.size();
    if (holds_labels || is_label_name(cells[column]) || is_text_name(cells[column])) return true;
  }
  return false;
}

/// The first row of data, in a table with numbers or dates.
std::size_t first_of_values(const Sample& sample, const std::vector<CellKind>& kinds) {
  std::size_t first = sample.size();
  bool seen_names = false;
  for (std::size_t i = 0; i < std::min<std::size_t>(sample.size(), 60); ++i) {
    const Fit fit = fit_of(sample[i], kinds);
    const bool is_wide = sample[i].cells.size() * 2 > kinds.size();
    const bool numbered =
        i + 1 < sample.size() && counts_its_columns(sample[i]) && !counts_its_columns(sample[i + 1]);
    if (first > i && numbered && !seen_names) {
      seen_names = true;
    } else if (first > i && is_wide && fit.agree > 0 && fit.agree >= fit.differ) {
      first = i;
    } else if (is_wide && fit.agree == 0 && fit.differ > 0 &&
               sample[i].filled() >= kinds.size() - kinds.size() / 4) {
      // Details of an export, such as "Station,4711", can pass for data until the header comes.
      if (!seen_names && i + 1 < sample.size() && i < 20 && (fit.differ > 1 || sample[i].after_gap)) {
        const Fit below = fit_of(sample[i + 1], kinds);
        if (below.agree > 0 && !is_total_name(sample[i][0])) first = sample.size();
      }
      seen_names = true;
    }
  }
  return first;
}

/// Of the rows above the data, the one that best passes for the header.
std::optional<std::size_t> best_header(const Sample& sample, std::size_t end,
                                       const std::vector<CellKind>& kinds, const DataOptions& options) {
  std::optional<std::size_t> best;
  std::tuple<bool, bool, std::size_t, bool> best_merit;
  const auto used = static_cast<std::size_t>(
      std::ranges::count_if(kinds, [](CellKind kind) { return kind != CellKind::missing; }));
  for (std::size_t i = 0; i < end; ++i) {
    const Row& row = sample[i];
    Vocabulary distinct;
    bool has_digits = false;
    for (const std::string& cell : row.cells) {
      if (kind_of(cell) != CellKind::missing) distinct.add(cell);
      has_digits |= std::ranges::any_of(cell, is_digit);
    }
    const std::size_t names = std::min<std::size_t>(distinct.size(), kinds.size());
    if (names == 0 || names * 2 < used || row.cells.size() + 1 < kinds.size() ||
        (row.cells.size() == 1 && used > 1))
      continue;
    const std::tuple merit(holds_a_named_column(row, options), !is_units_row(row), names,
                           !has_digits || kinds.size() > 1);
    if (!best || merit >= best_merit) std::tie(best, best_merit) = std::pair(i, merit);
  }
  return best;
}

std::vector<std::string> distinct_names(const std::vector<std::string>& header, std::size_t width) {
  Vocabulary keys;
  std::vector<std::string> names;
  for (std::size_t column = 0; column < width; ++column) {
    std::string name = column < header.size() ? header[column] : "";
    if (name.empty()) name = header.empty() ? concat(column + 1) : concat("column ", column + 1);
    while (keys.add(lower(name)) != static_cast<int>(column)) name += concat(" (", column + 1, ")");
    names.push_back(std::move(name));
  }
  return names;
}

/// "1,5" under a header of one name is a number, not two.
bool is_one_column_with_commas(const Sample& lines, const DataOptions& options) {
  const bool has_one_name = lines[0][0].find(',') == std::string_view::npos && !is_number(lines[0][0]);
  const auto is_one_cell = [](const Row& line) { return kind_of(line[0]) != CellKind::text; };
  return (has_one_name || options.decimal == ",") && std::all_of(lines.begin() + 1, lines.end(), is_one_cell);
}

/// The mark that follows the last number of nearly every line and stands nowhere else, as in "1,2.5,3;".
char find_terminator(const Sample& lines) {
  for (const char mark : {';', '|', ','}) {
    const auto is_ended = [&](const Row& row) {
      const std::string_view line = row[0], rest = line.substr(0, line.size() - 1);
      return line.find(mark) == rest.size() && !rest.empty() && is_digit(rest.back()) &&
             kind_of(rest) == CellKind::text;
    };
    const auto ended = static_cast<std::size_t>(std::ranges::count_if(lines, is_ended));
    if (ended > 1 && ended + 1 >= lines.size() - lines.size() / 10) return mark;
  }
  return 0;
}

/// Whether spaces separate columns as well as the tabs do: the header fits only then, or no text is left.
bool mixes_blanks(const Sample& by_tabs, const Sample& by_blanks) {
  const Width tabs = usual_width(by_tabs), blanks = usual_width(by_blanks);
  if (blanks.cells <= tabs.cells || blanks.share < 0.9 || !is_mostly_values(by_blanks, blanks.cells))
    return false;
  const auto has_text = [](const std::vector<CellKind>& kinds) {
    return std::count(kinds.begin(), kinds.end(), CellKind::text) > 0;
  };
  const std::vector<CellKind> kinds = usual_kinds(by_blanks, blanks.cells);
  std::size_t top = 0;
  while (by_blanks[top].cells.size() != blanks.cells) ++top;
  if (top + 1 >= std::min(by_blanks.size(), by_tabs.size()) || fit_of(by_blanks[top + 1], kinds).agree == 0)
    return false;
  if (fit_of(by_blanks[top], kinds).agree == 0) {
    if (by_tabs[top].cells.size() < tabs.cells) return true;
  } else if (top > 0 && by_tabs[top - 1].cells.size() == tabs.cells) {
    return false;  // the header fits the tabs
  }
  return !has_text(kinds) && has_text(usual_kinds(by_tabs, tabs.cells));
}

/// The delimiter that cuts the most rows into equally many cells, or 0.
char find_delimiter(TextFile& file, const Sample& lines, char terminator) {
  char best = 0;
  double best_share = 0.5;
  // Commas come late, as they also stand in numbers and in text.
  for (const char delimiter : {'\t', ';', '|', ',', ' '}) {
    const Sample sample = take_sample(file, {delimiter, delimiter != '\t', terminator});
    const Width width = usual_width(sample);
    if (width.cells < 2 || width.share <= best_share) continue;
    if (delimiter == ' ' &&
        (best != 0 || is_mostly_values(lines, 1) || !is_mostly_values(sample, width.cells)))
      continue;
    if (delimiter == '\t' && mixes_blanks(sample, take_sample(file, {' ', false, terminator}))) return ' ';
    best = delimiter;
    best_share = width.share;
    if (best_share >= 0.8) break;
  }
  return best;
}

}  // namespace

CellKind kind_of(std::string_view cell) {
  if (MissingValues().matches(cell)) return CellKind::missing;
  if (parse_double(cell)) return CellKind::number;
  if (is_date(cell)) return CellKind::date;
  return is_number(cell) ? CellKind::number : CellKind::text;
}

bool Layout::has_values() const { return std::ranges::any_of(kinds, is_value); }

Dialect find_dialect(TextFile& file, const DataOptions& options) {
  if (options.delimiter.empty() && is_json_lines(file))
    return {.json_keys = std::make_shared<Vocabulary>(find_json_keys(file, options))};
  Dialect best{.delimiter = 0};
  const Sample lines = take_sample(file, best);
  best.terminator = find_terminator(lines);
  file.rewind();
  if (std::string_view line; !options.delimiter.empty()) {
    best.delimiter = parse_delimiter(options.delimiter);
  } else if (file.read_line(line) && line.size() == 5 && line.starts_with("sep=")) {
    best.delimiter = line[4];
  } else if (!lines.empty() && !is_one_column_with_commas(lines, options)) {
    best.delimiter = find_delimiter(file, lines, best.terminator);
  }
  // With tabs, quotation marks are often just text. They enclose cells only if they do so throughout.
  if (best.delimiter == '\t' || best.delimiter == 0) {
    Records records(file, best);
    while (file.has_quotes() && !records.saw_loose_quote() && records.next()) continue;
    best.quotes = !records.saw_loose_quote();
  }
  return best;
}

Layout find_layout(TextFile& file, const Dialect& dialect, const DataOptions& options) {
  const Sample sample = take_sample(file, dialect);
  if (sample.empty()) file.refuse("there are only empty lines in the file.");
  const std::size_t width = usual_width(sample).cells;
  if (width > data_limits::columns)
    fail_at(file.name(), sample[0].line, "there are more than the limit of 65536 columns.");
  Layout layout{.dialect = dialect, .kinds = usual_kinds(sample, width)};
  if (dialect.json_keys) {
    layout.header = dialect.json_keys->words();
    layout.kinds.resize(layout.header.size(), CellKind::missing);
    layout.names = distinct_names(layout.header, layout.header.size());
    return layout;
  }

  std::optional<std::size_t> header;
  std::size_t first = layout.has_values() ? first_of_values(sample, layout.kinds) : sample.size();
  if (first < sample.size()) {
    header = best_header(sample, first, layout.kinds, options);
  } else {
    first = 0;
    while (first + 1 < sample.size() && width > 1 &&
           (sample[first].filled() < 2 || sample[first].cells.size() < width))
      ++first;
    if (first + 1 == sample.size() && sample[first].filled() < 2) first = 0;
    if (is_header_of_texts(sample, first)) header = first;
  }
  if (!header && (options.header.value_or(false) || holds_a_named_column(sample[first], options)))
    header = first;
  if (header && !options.header.value_or(true)) {
    first = *header;
    header.reset();
  }
  bool starts_with_header = false;
  if (header) {
    starts_with_header = *header == 0;
    layout.header = sample[*header].cells;
    // R writes no name above its row names.
    if (layout.header.size() + 1 == width && layout.kinds.back() != CellKind::missing)
      layout.header.insert(layout.header.begin(), "");
    if (layout.header[0].starts_with("# ")) layout.header[0].erase(0, 2);
    first = *header + 1;
    if (first < sample.size() && layout.has_values() && fit_of(sample[first], layout.kinds).agree == 0) {
      first += is_units_row(sample[first]);
    }
  }
  if (first == sample.size()) file.refuse("there is a header but no data. If it is data, pass --no-header.");

  // Rows may leave out empty cells at their end.
  layout.kinds.resize(std::min(std::max(width, layout.header.size()), data_limits::columns),
                      CellKind::missing);
  layout.names = distinct_names(layout.header, layout.kinds.size());
  layout.first_line = sample[first].line;
  layout.rows_above = sample[first].rows_before - header.has_value();
  layout.first_line_above = sample[starts_with_header ? 1 : 0].line;
  return layout;
}

}  // namespace trainer::internal
