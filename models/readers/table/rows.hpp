#pragma once

#include "table/layout.hpp"

namespace trainer::internal {

/// Counts something that deserves one warning, however often it occurs.
struct Tally {
  std::size_t count = 0;
  std::size_t line = 0;  ///< Of the first occurrence.
  std::string example;

  void add(std::size_t at_line, std::string_view text) {
    if (count++ > 0) return;
    line = at_line;
    example = text.substr(0, 64);
  }
};

/// A table's rows of data, each with one cell a column: without titles, totals, notes and empty rows.
class Rows {
 public:
  Rows(TextFile& file, const Layout& layout);

  bool next();
  const Cells& cells() { return records_.cells(); }
  std::size_t line() const { return records_.line(); }
  /// After the last row: warns of all that was left out or made to fit, and returns the rows skipped.
  std::size_t report();

 private:
  bool is_remark(const Cells& cells, std::size_t filled) const;
  void fit_to_width(Cells& cells);

  TextFile& file_;
  const Layout& layout_;
  Records records_;
  bool has_values_;
  std::string joined_;
  Tally remarks_, short_rows_, long_rows_, joined_rows_, empty_lines_;
  std::size_t empty_run_ = 0;
};

}  // namespace trainer::internal
