#pragma once

#include <array>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <trainer/vocabulary.hpp>

#include "table/dates.hpp"
#include "table/rows.hpp"

namespace trainer::internal {

enum class ColumnKind { empty, number, date, clock, category, text, mixed };

/// What one pass over all rows shows of a column.
struct ColumnProfile {
  ColumnKind kind = ColumnKind::empty;
  std::size_t filled = 0;  ///< Cells that aren't missing.
  std::size_t runs = 0;    ///< Of equal cells.
  std::size_t words = 0;
  Vocabulary distinct;  ///< Stops growing past data_limits::categories, or at a fraction.
  bool all_listed = true;
  Tally others;     ///< Cells that are neither numbers nor dates.
  Tally too_large;  ///< Those of them that are numbers beyond the range of a float.

  std::size_t numbers = 0;
  std::size_t rises = 0, falls = 0, unit_rises = 0;  ///< From one number to the next.
  double first = 0, last = 0;
  double min = std::numeric_limits<double>::infinity(), max = -min;
  bool whole = true;
  std::string unit;
  std::size_t need_point = 0, need_comma = 0;  ///< Cells that read with that decimal mark only.
  Tally either_mark;                           ///< Cells such as 1,234, whose value depends on the mark.
  char decimal = '.';                          ///< 0 if the file leaves it open.

  std::size_t dates = 0, clocks = 0;
  std::size_t need_day_first = 0, need_month_first = 0;
  Tally either_order;                           ///< Cells such as 01/02/2024.
  std::vector<std::array<double, 2>> readings;  ///< The first distinct dates, day first and month first.
  std::optional<DateOrder> order;               ///< None if the file leaves it open.

  /// Whether its cells average a word and a half or more.
  bool has_phrases() const { return others.count * 2 > filled && words * 2 >= filled * 3; }
  /// Whether it holds few enough distinct words or whole numbers, each often enough, to be labels.
  bool could_be_labels() const {
    const bool discrete = kind == ColumnKind::category || (kind == ColumnKind::number && whole);
    return discrete && all_listed &&
           (filled < 8 || static_cast<std::size_t>(distinct.size()) * 3 <= filled * 2);
  }
};

struct Profile {
  std::vector<ColumnProfile> columns;
  std::size_t rows = 0;
};

Profile profile_table(TextFile& file, const Layout& layout, const DataOptions& options);

/// The column's decimal mark or order of dates. Warns if it was a guess, and throws if the file is ambiguous.
char settle_decimal(TextFile& file, const Layout& layout, const Profile& profile, std::size_t column);
DateOrder settle_order(TextFile& file, const Layout& layout, const Profile& profile, std::size_t column);

}  // namespace trainer::internal
