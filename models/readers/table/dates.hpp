#pragma once

#include <optional>
#include <string_view>

namespace trainer::internal {

inline constexpr double seconds_a_day = 86400;

/// How to take three numbers of which the first is not plainly a year.
enum class DateOrder { day_first, month_first, year_first };

/// What a --date-format option says. Of a pattern, only the order of day, month and year counts.
DateOrder parse_date_order(std::string_view option);

struct Date {
  double seconds;                 ///< Since 1970, or since midnight for a time of day alone.
  bool has_day = true;            ///< False for a time of day alone.
  std::optional<int> utc_offset;  ///< In seconds, if it has a zone. Then `seconds` are in UTC.
};

/// "2024-01-31T12:00:00+01:00", "31/01/2024 1:30 PM", "Wed, 31 Jan 2024", "Jan-24", "2024-Q1", "12:30".
std::optional<Date> parse_date(std::string_view text, DateOrder order);
/// For a cell that is known to be one, so that "09.10.00" is no date.
std::optional<Date> parse_time_of_day(std::string_view text);
/// Whether it is a date in any order.
bool is_date(std::string_view text);
/// Four digits from 1800 to 2200.
bool is_year(std::string_view text);
/// 1 to 12 for a month's name or its first letters, in English, German, French or Spanish.
std::optional<int> parse_month(std::string_view text);

struct Day {
  int year;
  int month;
  int day;
};

/// Seconds from 1970 to the day's start, if there is such a day.
std::optional<double> to_seconds(Day day);
Day to_day(double seconds);
int days_in_month(int year, int month);

}  // namespace trainer::internal
