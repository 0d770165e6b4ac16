#include "table/timeline.hpp"

#include <charconv>
#include <cmath>
#include <optional>

#include <trainer/detail/task_kind.hpp>

#include "table/dates.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

bool is_weekend(double time) {
  const double weeks = (std::floor(time / seconds_a_day) + 3) / 7;  // 1970 began on a Thursday
  return std::round((weeks - std::floor(weeks)) * 7) >= 5;
}

bool is_month_end(double time) { return to_day(time + seconds_a_day).day == 1; }

/// Drops the noise that sums of decimal fractions gather.
double rounded(double value) {
  char text[32];
  char* end = std::to_chars(text, text + sizeof text, value, std::chars_format::general, 15).ptr;
  return parse_plain({text, end}).value_or(value);
}

std::string padded(int value, std::size_t digits) {
  const std::string text = std::to_string(value);
  return std::string(digits - std::min(digits, text.size()), '0') + text;
}

void find_step(Timeline& timeline, const std::vector<std::uint32_t>& starts) {
  const std::vector<double>& times = timeline.times;
  std::vector<double> steps;
  for (std::size_t sequence = 0; sequence + 1 < starts.size(); ++sequence) {
    for (std::size_t i = starts[sequence] + 1; i < starts[sequence + 1] && steps.size() < 10000; ++i) {
      if (times[i] > times[i - 1]) steps.push_back(times[i] - times[i - 1]);
    }
  }
  if (steps.empty()) return;
  const auto middle = steps.begin() + (std::ssize(steps) - 1) / 2;
  std::nth_element(steps.begin(), middle, steps.end());
  timeline.step = *middle;
  if (!timeline.dates) return;

  const double months = timeline.step / seconds_a_day / 30.4375;
  // The calendar is that of the dates' own zone.
  const auto holds_for_all = [&](const auto& holds) {
    for (std::size_t i = 0; i < times.size(); ++i) {
      if (!holds(timeline.local(i))) return false;
    }
    return true;
  };
  const int first_day = to_day(timeline.local(0)).day;
  if (months > 0.9 && months < 1200 && std::abs(months - std::round(months)) < 0.1) {
    timeline.month_ends = holds_for_all(is_month_end);
    if (holds_for_all([&](double time) { return std::abs(to_day(time).day - first_day) <= 3; }))
      timeline.months = static_cast<int>(std::round(months));
  }
  timeline.weekdays_only = timeline.step == seconds_a_day && times.size() > 10 &&
                           holds_for_all([](double time) { return !is_weekend(time); });
}

/// From a time on the local clock to another.
double advance(const Timeline& timeline, double time, int steps) {
  if (timeline.weekdays_only) {
    for (int left = steps; left > 0; left -= !is_weekend(time)) time += seconds_a_day;
    return time;
  }
  if (timeline.months == 0) return time + timeline.step * steps;
  const Day from = to_day(time);
  const std::int64_t month = std::min<std::int64_t>(
      from.year * 12 + from.month - 1 + std::int64_t{timeline.months} * steps, 9999 * 12);
  Day to{static_cast<int>(month / 12), static_cast<int>(month % 12) + 1};
  to.day = std::min(timeline.month_ends ? 31 : from.day, days_in_month(to.year, to.month));
  return time + to_seconds(to).value_or(0) - to_seconds(from).value_or(0);
}

/// A time on the local clock as text. ISO 8601 has a zone only after a time of day.
std::string format_time(const Timeline& timeline, double time, std::optional<int> utc_offset) {
  if (!timeline.dates) return format_number(rounded(time));
  const double milliseconds = std::round(time * 1000);
  const Day day = to_day(milliseconds / 1000);
  const auto clock = static_cast<int>(milliseconds - std::floor(milliseconds / 864e5) * 864e5);
  const bool needs_clock = clock != 0 || utc_offset;
  std::string text = concat(padded(day.year, 4), '-', padded(day.month, 2));
  if (timeline.months > 0 && day.day == 1 && !needs_clock) return text;
  text += concat('-', padded(day.day, 2));
  if (timeline.step >= seconds_a_day && !needs_clock) return text;
  text += concat(' ', padded(clock / 3600000, 2), ':', padded(clock / 60000 % 60, 2), ':',
                 padded(clock / 1000 % 60, 2));
  if (timeline.step < 1 || clock % 1000 != 0) text += concat('.', padded(clock % 1000, 3));
  if (!utc_offset) return text;
  const int minutes = std::abs(*utc_offset) / 60;
  return concat(text, *utc_offset < 0 ? '-' : '+', padded(minutes / 60, 2), ':', padded(minutes % 60, 2));
}

}  // namespace

void add_time(Timeline& timeline, const Date& date) {
  if (date.utc_offset || !timeline.utc_offsets.empty()) {
    timeline.utc_offsets.resize(timeline.times.size());
    timeline.utc_offsets.push_back(date.utc_offset.value_or(0));
  }
  timeline.times.push_back(date.seconds);
}

bool is_evenly_spaced(std::vector<double> times) {
  std::ranges::sort(times);
  times.erase(std::unique(times.begin(), times.end()), times.end());
  if (times.size() < 3) return false;
  Timeline timeline{.times = times, .dates = true};
  find_step(timeline, {0, static_cast<std::uint32_t>(times.size())});
  const auto is_uneven = [&](double a, double b) { return timeline.after(a, 1) != b; };
  return std::ranges::adjacent_find(times, is_uneven) == times.end();
}

void measure_timeline(SequenceData& data, TextFile& file) {
  Timeline& timeline = data.timeline;
  const std::vector<double>& times = timeline.times;
  if (times.empty()) return;
  find_step(timeline, data.starts);
  std::size_t gaps = 0, repeats = 0, first_gap = 0, first_repeat = 0;
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    for (std::size_t i = data.starts[sequence] + 1; i < data.starts[sequence + 1]; ++i) {
      if (times[i] == times[i - 1] && repeats++ == 0) first_repeat = i;
      const double due = advance(timeline, timeline.local(i - 1), 1) - timeline.local(i - 1);
      if (times[i] - times[i - 1] > due + timeline.step / 2 && gaps++ == 0) first_gap = i;
    }
  }
  if (gaps > 0) {
    file.warn(0, "time has ", counted(gaps, "gap"), ", the first from ", timeline.label(first_gap - 1),
              " to ", timeline.label(first_gap), ". Rows count as consecutive steps all the same.");
  }
  if (repeats == 0) return;
  const std::string finding = concat(counted(repeats, "row"), " repeat the time of another, first at ",
                                     timeline.label(first_repeat), ". ");
  if (task_named(data.options.task) == TaskKind::forecast && repeats * 3 > times.size()) {
    file.refuse(finding +
                "If the file holds several series, name their column or columns with --id. Otherwise pass "
                "all time columns to --time, or --time none to go by the order of the rows.");
  }
  file.warn(0, finding + "They are kept, in the order of the file.");
}

}  // namespace trainer::internal

namespace trainer {

using namespace internal;

double Timeline::after(double time, int steps) const {
  const int offset = utc_offsets.empty() ? 0 : utc_offsets.back();
  return advance(*this, time + offset, steps) - offset;
}

std::string Timeline::to_string(double time) const {
  if (utc_offsets.empty()) return format_time(*this, time, std::nullopt);
  return format_time(*this, time + utc_offsets.back(), utc_offsets.back());
}

std::string Timeline::label(std::size_t index, int ahead) const {
  return format_time(*this, ahead == 0 ? local(index) : advance(*this, local(index), ahead),
                     utc_offsets.empty() ? std::nullopt : std::optional<int>(utc_offsets[index]));
}

}  // namespace trainer
