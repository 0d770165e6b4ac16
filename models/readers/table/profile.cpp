#include "table/profile.hpp"

#include <cmath>
#include <functional>

#include "table/timeline.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

class ColumnProfiler {
 public:
  ColumnProfiler(const DataOptions& options)
      : missing_(options.missing),
        order_(options.date_format.empty() ? std::nullopt
                                           : std::optional(parse_date_order(options.date_format))) {}

  void add(ColumnProfile& column, std::string_view cell, std::size_t line) const {
    if (missing_.matches(cell)) return;
    ++column.filled;
    const bool is_plain = parse_plain(cell).has_value();
    if ((is_plain || !add_date(column, cell, line)) && !add_number(column, cell, line)) {
      column.others.add(line, cell);
      if (parse_double(cell)) column.too_large.add(line, cell);
      column.words += 1 + std::count(cell.begin(), cell.end(), ' ');
      // Scripts without spaces take about six bytes a word.
      column.words += std::ranges::count_if(cell, [](char c) { return (c & 0xF0) == 0xE0; }) / 2;
    }
    if (column.all_listed) column.distinct.add(cell.substr(0, 64));
    if (column.all_listed && (column.distinct.size() > data_limits::categories ||
                              (!column.whole && column.distinct.size() > 16))) {
      column.all_listed = false;
      column.distinct = {};
    }
  }

 private:
  bool add_number(ColumnProfile& column, std::string_view cell, std::size_t line) const {
    const auto with_point = parse_number(cell, '.');
    const std::size_t mark = cell.find_first_of(".,");
    // A point can separate thousands only with three digits after it, which spares most cells a second
    // reading.
    const bool may_differ = !with_point || (mark != std::string_view::npos && mark + 3 < cell.size() &&
                                            (mark + 4 == cell.size() || !is_digit(cell[mark + 4])));
    const auto with_comma = may_differ ? parse_number(cell, ',') : std::nullopt;
    if (!with_point && !with_comma) return false;
    const Number number = with_point ? *with_point : *with_comma;
    if (column.unit.empty()) column.unit = number.unit;
    if (!number.unit.empty() && number.unit != column.unit) return false;

    if (with_point && with_comma) {
      if (with_point->value != with_comma->value) column.either_mark.add(line, cell);
    } else if (mark != std::string_view::npos || !with_point) {
      ++(with_point ? column.need_point : column.need_comma);
    }
    if (column.numbers++ == 0) column.first = column.last = number.value;
    column.rises += number.value > column.last;
    column.falls += number.value < column.last;
    column.unit_rises += number.value == column.last + 1;
    column.last = number.value;
    column.min = std::min(column.min, number.value);
    column.max = std::max(column.max, number.value);
    column.whole &= number.value == std::floor(number.value);
    return true;
  }

  bool add_date(ColumnProfile& column, std::string_view cell, std::size_t line) const {
    const auto day_first = parse_date(cell, order_.value_or(DateOrder::day_first));
    const bool is_iso = cell.size() > 4 && parse_digits(cell.substr(0, 4));
    const auto month_first = order_ || is_iso ? day_first : parse_date(cell, DateOrder::month_first);
    if (!day_first && !month_first) return false;
    if (day_first && !day_first->has_day) {
      ++column.clocks;
      return true;
    }
    ++column.dates;
    if (!day_first || !month_first) {
      ++(day_first ? column.need_day_first : column.need_month_first);
      return true;
    }
    if (day_first->seconds != month_first->seconds) column.either_order.add(line, cell);
    const std::array days{std::floor(day_first->seconds / seconds_a_day) * seconds_a_day,
                          std::floor(month_first->seconds / seconds_a_day) * seconds_a_day};
    if (!is_iso && column.readings.size() < 64 &&
        (column.readings.empty() || column.readings.back() != days)) {
      column.readings.push_back(days);
    }
    return true;
  }

  MissingValues missing_;
  std::optional<DateOrder> order_;
};

ColumnKind decide_kind(const ColumnProfile& column) {
  const auto prevail = [&](std::size_t count) {
    return count * 2 > column.filled && column.filled - count <= std::max<std::size_t>(2, column.filled / 20);
  };
  if (column.filled == 0) return ColumnKind::empty;
  if (prevail(column.numbers + column.too_large.count)) return ColumnKind::number;
  if (column.dates * 2 > column.filled) return ColumnKind::date;
  if (column.clocks * 2 > column.filled) return ColumnKind::clock;
  const auto distinct = column.all_listed ? static_cast<std::size_t>(column.distinct.size()) : column.filled;
  if (column.numbers * 2 > column.filled && distinct > 12) return ColumnKind::mixed;
  const bool is_prose = column.words >= column.filled * 3 && (distinct > 20 || distinct * 2 > column.filled);
  return column.all_listed && !is_prose ? ColumnKind::category : ColumnKind::text;
}

std::optional<DateOrder> decide_order(const ColumnProfile& column) {
  if (column.need_month_first > column.need_day_first) return DateOrder::month_first;
  if (column.need_day_first > 0 || column.either_order.count == 0) return DateOrder::day_first;
  if (column.either_order.example.substr(0, 3).find('.') != std::string::npos) return DateOrder::day_first;
  // The first of each month, read the wrong way round, is twelve days in January and then a leap.
  std::array<bool, 2> even{};
  for (const int order : {0, 1}) {
    even[order] =
        is_evenly_spaced(transformed(column.readings, [&](const auto& days) { return days[order]; }));
  }
  if (even[0] == even[1]) return std::nullopt;
  return even[0] ? DateOrder::day_first : DateOrder::month_first;
}

void decide_decimals(Profile& profile, const DataOptions& options) {
  require(is_one_of(options.decimal, {"", ".", ",", "point", "comma"}), "--decimal takes . or , and not ",
          quote(options.decimal), ".");
  const auto prevailing = [](std::size_t points, std::size_t commas) {
    return commas > points ? ',' : points > 0 ? '.' : '\0';
  };
  std::size_t points = 0, commas = 0;
  for (const ColumnProfile& column : profile.columns) {
    if (column.kind != ColumnKind::number) continue;
    points += column.need_point;
    commas += column.need_comma;
  }
  for (ColumnProfile& column : profile.columns) {
    column.decimal = prevailing(column.need_point, column.need_comma);
    if (column.decimal == 0) column.decimal = prevailing(points, commas);
    if (!options.decimal.empty()) column.decimal = is_one_of(options.decimal, {",", "comma"}) ? ',' : '.';
  }
}

}  // namespace

Profile profile_table(TextFile& file, const Layout& layout, const DataOptions& options) {
  const std::size_t width = layout.width();
  Profile profile{.columns = std::vector<ColumnProfile>(width)};
  // A row of thousands of values has its label at either end, and lists for the rest would outweigh the file.
  for (std::size_t i = 2; width > 256 && i + 2 < width; ++i) {
    profile.columns[i].all_listed = layout.kinds[i] == CellKind::text;
  }
  const ColumnProfiler profiler(options);
  std::vector<std::size_t> last_hashes(width);
  for (Rows rows(file, layout); rows.next(); ++profile.rows) {
    for (std::size_t i = 0; i < width; ++i) {
      const std::size_t hash = std::hash<std::string_view>{}(rows.cells()[i]);
      profile.columns[i].runs += std::exchange(last_hashes[i], hash) != hash;
      profiler.add(profile.columns[i], rows.cells()[i], rows.line());
    }
  }
  if (profile.rows == 0) file.refuse("there are no rows of data.");
  for (ColumnProfile& column : profile.columns) {
    column.kind = decide_kind(column);
    column.order = options.date_format.empty() ? decide_order(column) : parse_date_order(options.date_format);
  }
  decide_decimals(profile, options);
  return profile;
}

char settle_decimal(TextFile& file, const Layout& layout, const Profile& profile, std::size_t column) {
  const ColumnProfile& known = profile.columns[column];
  const Tally& open = known.either_mark;
  if (known.decimal != 0) return known.decimal;
  if (open.count == 0) return '.';
  const char delimiter = layout.dialect.delimiter;
  const bool has_comma = open.example.find(',') != std::string::npos;
  const std::string cell = concat(quote(open.example), " in column ", quote(layout.names[column]));
  if (delimiter == ';' || (has_comma && delimiter != ',')) {
    fail_at(file.name(), open.line, cell,
            " may have a decimal mark or a mark between thousands. Pass --decimal . or --decimal ,");
  }
  if (has_comma || (delimiter != ',' && open.count < known.numbers)) {
    file.warn(open.line, cell, " is read with the point as decimal mark. Otherwise pass --decimal ,");
  }
  return '.';
}

DateOrder settle_order(TextFile& file, const Layout& layout, const Profile& profile, std::size_t column) {
  const ColumnProfile& known = profile.columns[column];
  const std::string cell =
      concat(quote(known.either_order.example), " in column ", quote(layout.names[column]));
  if (!known.order || std::min(known.need_day_first, known.need_month_first) > 2) {
    fail_at(
        file.name(), known.either_order.line,
        known.order
            ? concat("column ", quote(layout.names[column]),
                     " has dates with the day first and others with the month first. Write all alike.")
            : concat(cell,
                     " may have the day or the month first. Pass --date-format dmy or --date-format mdy."));
  }
  if (known.either_order.count > 0 && known.need_day_first + known.need_month_first == 0) {
    file.warn(known.either_order.line, cell, " is read with the ",
              known.order == DateOrder::day_first ? "day" : "month", " first. Otherwise pass --date-format.");
  }
  return *known.order;
}

}  // namespace trainer::internal
