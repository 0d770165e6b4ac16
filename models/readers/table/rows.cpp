#include "table/rows.hpp"

#include "table/names.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

Rows::Rows(TextFile& file, const Layout& layout)
    : file_(file), layout_(layout), records_(file, layout.dialect), has_values_(layout.has_values()) {}

bool Rows::is_remark(const Cells& cells, std::size_t filled) const {
  const std::vector<std::string>& header = layout_.header;
  if (std::equal(cells.begin(), cells.end(), header.begin(), header.end())) return true;
  const auto first = std::ranges::find_if(cells, [](std::string_view cell) { return !cell.empty(); });
  const auto column = static_cast<std::size_t>(first - cells.begin());
  if (is_digit(first->front()) && filled > 1) return false;
  if (first->starts_with("```")) return true;
  if (column >= layout_.width()) return true;

  const bool among_text = layout_.kinds[column] == CellKind::text;
  const bool near_end = line() + 5 >= file_.lines();
  if (!has_values_ || kind_of(*first) != CellKind::text) return false;
  if (first->starts_with("# ") && !among_text) return true;
  if (is_total_name(*first))
    return !among_text || (near_end && lower(*first).find("total") != std::string::npos);
  if (layout_.width() == 1) return near_end && std::ranges::none_of(*first, is_digit);
  const bool is_short = cells.size() * 2 <= layout_.width();
  return (filled == 1 && column == 0 && (!among_text || is_short)) || (is_short && near_end && !among_text);
}

void Rows::fit_to_width(Cells& cells) {
  const std::size_t width = layout_.width();
  while (cells.size() > width && cells.back().empty()) cells.pop_back();
  if (cells.size() < width && layout_.kinds[cells.size()] != CellKind::missing) short_rows_.add(line(), "");
  if (cells.size() > width && layout_.kinds.back() == CellKind::text &&
      kind_of(cells[width - 1]) == CellKind::text) {
    joined_.clear();
    for (std::size_t i = width - 1; i < cells.size(); ++i) {
      joined_.append(i >= width ? 1 : 0, layout_.dialect.delimiter).append(cells[i]);
    }
    cells[width - 1] = joined_;
    joined_rows_.add(line(), "");
  } else if (cells.size() > width) {
    // A value right after the last column may have been pushed there by a delimiter within a cell.
    if (!cells[width].empty() &&
        (kind_of(cells[width]) != CellKind::text || layout_.kinds.back() == CellKind::text)) {
      fail_at(file_.name(), line(), "the row has ", cells.size(), " cells, but the table has ",
              counted(width, "column"),
              ". Put quotes around cells that hold the delimiter, or pass --delimiter.");
    }
    long_rows_.add(line(), cells.back());
  }
  cells.resize(width);
}

bool Rows::next() {
  while (records_.next()) {
    if (records_.ran_over()) {
      fail_at(file_.name(), line(),
              "a quotation mark opens a cell and is never closed. Close it or remove it.");
    }
    if (line() < layout_.first_line) continue;
    Cells& cells = records_.cells();
    const std::size_t filled = cells.size() - std::count(cells.begin(), cells.end(), std::string_view());
    if (filled == 0) {
      ++empty_run_;
    } else if (!layout_.dialect.json_keys && is_remark(cells, filled)) {
      remarks_.add(line(), *std::ranges::find_if(cells, [](auto cell) { return !cell.empty(); }));
    } else {
      for (; empty_run_ > 0; --empty_run_) empty_lines_.add(line() - empty_run_, "");
      fit_to_width(cells);
      return true;
    }
  }
  return false;
}

std::size_t Rows::report() {
  const auto warn = [&](const Tally& tally, std::string_view before, const auto&... after) {
    if (tally.count > 0) file_.warn(tally.line, before, counted(tally.count, "row"), after...);
  };
  warn({layout_.rows_above, layout_.first_line_above}, "skipped ", " above the data, as titles or units.");
  warn(remarks_, "skipped ", " of totals, notes or repeated names, such as ", quote(remarks_.example), ".");
  warn(short_rows_, "cells at the end are absent, and count as missing, in ", ".");
  warn(long_rows_, "cells beyond the last column are left out in ", ", such as ", quote(long_rows_.example),
       ".");
  warn(joined_rows_, "delimiters are taken as part of the last column's text in ", ".");
  // In a table of one column, an empty row may have been meant as a missing value.
  if (layout_.width() == 1)
    warn(empty_lines_, "skipped ", " with nothing in it. Write NA for a missing value.");
  return layout_.rows_above + remarks_.count;
}

}  // namespace trainer::internal
