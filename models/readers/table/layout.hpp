#pragma once

#include <string>
#include <vector>

#include "table/records.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

enum class CellKind { missing, number, date, text };

CellKind kind_of(std::string_view cell);

/// Where a table lies in its file, judged by the first rows.
struct Layout {
  Dialect dialect;
  std::vector<std::string> names;   ///< Distinct and not empty, one a column.
  std::vector<std::string> header;  ///< The header's cells; none without one.
  std::vector<CellKind> kinds;      ///< What most cells of each column are.
  std::size_t first_line = 1;       ///< Of the data.
  std::size_t rows_above = 0;       ///< Titles, units and the like.
  std::size_t first_line_above = 0;

  std::size_t width() const { return names.size(); }
  std::vector<std::string> names_of(const std::vector<std::size_t>& columns) const {
    return transformed(columns, [&](std::size_t column) { return names[column]; });
  }
  bool has_values() const;  ///< Whether some column holds numbers or dates.
};

/// The delimiter that cuts the first rows into equally many cells, if there is one.
Dialect find_dialect(TextFile& file, const DataOptions& options);
Layout find_layout(TextFile& file, const Dialect& dialect, const DataOptions& options);

}  // namespace trainer::internal
