#include "table/time_columns.hpp"

#include <cmath>

#include "table/timeline.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

bool is_monotonic(const ColumnProfile& column, std::size_t restarts) {
  const std::size_t changes = column.rises + column.falls;
  return column.kind == ColumnKind::number && changes > 0 &&
         std::min(column.rises, column.falls) <= restarts + changes / 100;
}

/// 202401, 20240131, 2024013123 and so on, down to seconds.
std::optional<double> parse_packed_date(double value) {
  if (value < 1e5 || value >= 1e14 || value != std::floor(value)) return std::nullopt;
  std::string digits = std::to_string(static_cast<std::int64_t>(value));
  if (digits.size() % 2 != 0) return std::nullopt;
  if (digits.size() == 6) digits += "01";
  digits.resize(14, '0');
  const auto field = [&](std::size_t at, std::size_t size) {
    return static_cast<int>(parse_digits(digits.substr(at, size)).value_or(0));
  };
  const auto day = to_seconds({field(0, 4), field(4, 2), field(6, 2)});
  if (!day || field(0, 4) < 1800 || field(0, 4) > 2200 || field(8, 2) > 24 || field(10, 2) > 59)
    return std::nullopt;
  return *day + field(8, 2) * 3600 + field(10, 2) * 60 + field(12, 2);
}

}  // namespace

std::vector<std::size_t> find_time_columns(const Layout& layout, const Profile& profile,
                                           const std::vector<bool>& free, std::size_t restarts) {
  std::vector<std::size_t> found;
  const auto add_first = [&](auto&& suits) {
    for (std::size_t i = 0; i < layout.width(); ++i) {
      if (!free[i] || !suits(profile.columns[i], layout.names[i])) continue;
      found.push_back(i);
      return true;
    }
    return false;
  };
  const auto add_kind = [&](ColumnKind kind) {
    return add_first([&](const ColumnProfile& column, const std::string&) {
      return column.kind == kind && column.filled * 2 > profile.rows;
    });
  };
  const auto add_part = [&](TimePart part) {
    return add_first([&](const ColumnProfile& column, const std::string& name) {
      return time_part_of(name) == part &&
             (column.kind == ColumnKind::number || column.kind == ColumnKind::category);
    });
  };
  const auto add_time_of_day = [&] {
    if (!add_kind(ColumnKind::clock) && add_part(TimePart::hour) && add_part(TimePart::minute))
      add_part(TimePart::second);
  };

  if (add_kind(ColumnKind::date)) {
    // A date that changes with every row needs nothing more; an hour beside it is an input.
    if (profile.columns[found[0]].runs < profile.rows) add_time_of_day();
    return found;
  }
  if (add_part(TimePart::year) && (add_part(TimePart::month) || add_part(TimePart::quarter))) {
    if (add_part(TimePart::day)) add_time_of_day();
    return found;
  }
  found.clear();
  add_first([&](const ColumnProfile& column, const std::string& name) {
    // A month or an hour that starts over is a season, not the time.
    const bool cycles =
        time_part_of(name) != TimePart::none && std::min(column.rises, column.falls) > 0 && column.max < 100;
    return is_time_name(name) && is_monotonic(column, restarts) && !cycles;
  });
  if (found.empty() || parse_packed_date(profile.columns[found[0]].min)) add_kind(ColumnKind::clock);
  return found;
}

TimeReader::TimeReader(TextFile& file, const Layout& layout, const Profile& profile,
                       const std::vector<std::size_t>& columns) {
  TimePart next_part = TimePart::year;
  for (const std::size_t index : columns) {
    const ColumnProfile& column = profile.columns[index];
    const std::string key = name_key(layout.names[index]);
    const bool named_date = key.starts_with("dat") || key == "day" || key == "month";
    Source source{index, Form::number, time_part_of(layout.names[index])};
    if (column.kind == ColumnKind::date || column.kind == ColumnKind::clock) {
      source.form = column.kind == ColumnKind::date ? Form::written : Form::clock;
      if (source.form == Form::written) source.order = settle_order(file, layout, profile, index);
    } else if (column.whole && parse_packed_date(column.min) && parse_packed_date(column.max)) {
      source.form = Form::digits;
    } else if (columns.size() > 1) {
      source.form = Form::part;
      if (source.part == TimePart::none) source.part = std::min(next_part, TimePart::second);
    } else if (column.kind != ColumnKind::number) {
      fail_at(file.name(), column.others.line, quote(column.others.example), " in the time column ",
              quote(layout.names[index]),
              " is neither a date nor a number. Write dates like 2024-01-31, or pass --time none.");
    } else if (named_date && column.min >= 10000 && column.max < 80000) {
      source.form = Form::serial;
    } else {
      for (const double scale : {1.0, 1e3, 1e6, 1e9}) {
        if (column.min / scale >= 1e8 && column.max / scale < 5e9)
          std::tie(source.form, source.scale) = std::pair(Form::unix_time, scale);
      }
    }
    if (column.kind == ColumnKind::number) source.decimal = settle_decimal(file, layout, profile, index);
    if (source.form != Form::part) {
      next_part = TimePart::hour;
    } else {
      next_part = source.part == TimePart::year ? TimePart::month
                                                : static_cast<TimePart>(static_cast<int>(source.part) + 1);
    }
    dates_ |= source.form == Form::part ? source.part == TimePart::year
                                        : source.form != Form::number && column.kind != ColumnKind::clock;
    sources_.push_back(source);
  }
}

std::optional<Date> TimeReader::read(const Cells& cells) const {
  Day day{1970, 1, 1};
  double seconds = 0;
  std::optional<int> utc_offset;
  for (const Source& source : sources_) {
    std::string_view cell = cells[source.column];
    if (source.form == Form::written || source.form == Form::clock) {
      const auto date = source.form == Form::clock ? parse_time_of_day(cell) : parse_date(cell, source.order);
      if (!date) return std::nullopt;
      seconds += date->seconds;
      if (date->utc_offset && dates_) utc_offset = date->utc_offset;
      continue;
    }
    if (source.part == TimePart::quarter && cell.size() == 2 && to_lower(cell[0]) == 'q')
      cell.remove_prefix(1);
    auto number = parse_number(cell, source.decimal);
    if (const auto month = number ? std::nullopt : parse_month(cell);
        month && source.part == TimePart::month) {
      number = Number{static_cast<double>(*month)};
    }
    if (!number) return std::nullopt;
    const double value = number->value;
    const auto whole = static_cast<int>(std::clamp(value, -1.0, 1e5));
    if (source.form == Form::digits) {
      const auto date = parse_packed_date(value);
      if (!date) return std::nullopt;
      seconds += *date;
    } else if (source.form == Form::serial) {
      seconds +=
          std::round((value - 25569) * seconds_a_day);  // spreadsheets count days from 30 December 1899
    } else if (source.form != Form::part) {
      seconds += value / source.scale;
    } else if (source.part == TimePart::year) {
      day.year = whole >= 100 ? whole : whole + (whole < 69 ? 2000 : 1900);
    } else if (source.part == TimePart::quarter || source.part == TimePart::month) {
      day.month = source.part == TimePart::quarter ? whole * 3 - 2 : whole;
    } else if (source.part == TimePart::day && dates_) {
      day.day = whole;
    } else {
      seconds += value * (source.part == TimePart::day      ? seconds_a_day
                          : source.part == TimePart::hour   ? 3600
                          : source.part == TimePart::minute ? 60
                                                            : 1);
    }
  }
  const auto start = to_seconds(day);
  if (!start || (dates_ && std::abs(seconds) > 3e11)) return std::nullopt;
  return Date{*start + seconds, true, utc_offset};
}

Timeline times_in_names(const TextFile& file, const std::vector<std::string>& names,
                        const DataOptions& options) {
  const auto read_as = [&](DateOrder order) {
    Timeline timeline{.dates = true};
    for (const std::string& name : names) {
      const auto date = parse_date(name, order);
      if (!date || !date->has_day) return Timeline();
      add_time(timeline, *date);
    }
    return timeline;
  };
  const bool is_told = !options.date_format.empty();
  Timeline one = read_as(is_told ? parse_date_order(options.date_format) : DateOrder::day_first);
  Timeline other = is_told ? Timeline() : read_as(DateOrder::month_first);
  if (!one.dates) std::swap(one, other);
  if (other.dates && one.times != other.times) {
    if (is_evenly_spaced(one.times) == is_evenly_spaced(other.times)) {
      file.refuse(
          quote(names.back()),
          " in the header may have the day or the month first. Pass --date-format dmy or --date-format mdy.");
    }
    return is_evenly_spaced(one.times) ? one : other;
  }
  if (!one.dates && std::ranges::all_of(names, is_year)) {
    for (const std::string& name : names) one.times.push_back(parse_plain(name).value_or(0));
  }
  return one;
}

}  // namespace trainer::internal
