#include "table/dates.hpp"

#include <array>
#include <chrono>
#include <cmath>

#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

std::string_view take_while(std::string_view& text, bool (*belongs)(char)) {
  const std::string_view run =
      text.substr(0, std::find_if_not(text.begin(), text.end(), belongs) - text.begin());
  text.remove_prefix(run.size());
  return run;
}

bool take(std::string_view& text, char c) {
  const bool found = text.starts_with(c);
  if (found) text.remove_prefix(1);
  return found;
}

bool is_word_byte(char c) { return is_letter(c) || (c & 0x80) != 0; }

/// "+01:00", "-0500", "+02" or nothing, in seconds.
std::optional<int> parse_offset(std::string_view text) {
  if (text.empty()) return 0;
  const int sign = take(text, '-') ? -1 : take(text, '+');
  std::string digits(text);
  std::erase(digits, ':');
  const auto value = parse_digits(digits);
  if (sign == 0 || !value || digits.size() > 4) return std::nullopt;
  return sign * 60 * static_cast<int>(digits.size() <= 2 ? *value * 60 : *value / 100 * 60 + *value % 100);
}

/// "13:05", "1:05:30.25 PM", "13:05:00Z".
std::optional<Date> parse_clock(std::string_view text) {
  auto hours = parse_digits(take_while(text, is_digit));
  take(text, ':');
  const auto minutes = parse_digits(take_while(text, is_digit));
  std::optional<double> seconds = 0;
  if (take(text, ':')) {
    std::string digits(take_while(text, [](char c) { return is_digit(c) || c == '.' || c == ','; }));
    std::ranges::replace(digits, ',', '.');
    seconds = parse_plain(digits);
  }
  if (!hours || !minutes || !seconds || *hours > 24 || *minutes > 59 || *seconds >= 61) return std::nullopt;
  text = trim(text);
  const std::string_view word = take_while(text, is_letter);
  const bool is_utc = is_one_of(word, {"z", "utc", "gmt"});
  if (is_one_of(word, {"am", "pm"})) {
    hours = *hours % 12 + (to_lower(word[0]) == 'p' ? 12 : 0);
  } else if (!word.empty() && !is_utc) {
    return std::nullopt;
  }
  const auto offset = parse_offset(trim(text));
  if (!offset) return std::nullopt;
  return Date{*hours * 3600 + *minutes * 60 + *seconds - *offset, false,
              is_utc || !trim(text).empty() ? offset : std::nullopt};
}

/// A date cut into its numbers and words.
struct Parts {
  std::array<int, 3> numbers{};
  std::array<std::size_t, 3> digits{};
  std::size_t count = 0;
  int named_month = 0;
  char period = 0;  ///< The letter of "2024Q1", "2024-W05" or "2024M01".
  char separator = 0;

  int year(std::size_t i) const {
    return digits[i] > 2 ? numbers[i] : numbers[i] + (numbers[i] < 69 ? 2000 : 1900);
  }
};

std::optional<Parts> cut(std::string_view text) {
  Parts parts;
  while (!text.empty()) {
    if (const std::string_view digits = take_while(text, is_digit); !digits.empty()) {
      if (parts.count == 3 || digits.size() > 4 || digits.size() == 3) return std::nullopt;
      parts.digits[parts.count] = digits.size();
      parts.numbers[parts.count++] = static_cast<int>(parse_digits(digits).value_or(0));
    } else if (const std::string_view word = take_while(text, is_word_byte); word.empty()) {
      if (parts.count == 0 && parts.named_month == 0 && text[0] == '-') return std::nullopt;
      if (std::string_view("-/., ").find(text[0]) == std::string_view::npos) return std::nullopt;
      if (parts.separator == 0) parts.separator = text[0];
      text.remove_prefix(1);
    } else if (const auto month = parse_month(word)) {
      parts.named_month = *month;
    } else if (is_one_of(word, {"q", "w", "m"})) {
      parts.period = to_lower(word[0]);
    } else if (!is_one_of(word, {"t", "st", "nd", "rd", "th", "at", "of", "de", "年", "月", "日"}) &&
               !is_one_of(word.substr(0, 3), {"mon", "tue", "wed", "thu", "fri", "sat", "sun"})) {
      return std::nullopt;
    }
  }
  return parts;
}

std::optional<double> period_start(const Parts& parts) {
  const std::size_t year_at = parts.digits[0] == 4 ? 0 : 1;
  if (parts.count != 2 || parts.digits[year_at] != 4) return std::nullopt;
  const int year = parts.numbers[year_at];
  const int number = parts.numbers[1 - year_at];
  if (parts.period != 'w') return to_seconds({year, parts.period == 'q' ? number * 3 - 2 : number, 1});
  // Week 1 is the one with 4 January, and 5 January 1970 was a Monday.
  const auto fourth = to_seconds({year, 1, 4});
  if (!fourth || number < 1 || number > 53) return std::nullopt;
  return ((std::floor((*fourth / seconds_a_day - 4) / 7) + number - 1) * 7 + 4) * seconds_a_day;
}

std::optional<double> parse_day(std::string_view text, DateOrder order) {
  const auto parts = cut(text);
  if (!parts) return std::nullopt;
  const auto [a, b, c] = parts->numbers;
  const bool year_first = parts->digits[0] == 4 || (order == DateOrder::year_first && parts->digits[2] != 4);
  if (const int month = parts->named_month; month != 0) {
    if (parts->count == 1 && parts->digits[0] > 1) return to_seconds({parts->year(0), month, 1});
    if (parts->count != 2) return std::nullopt;
    return to_seconds(year_first ? Day{parts->year(0), month, b} : Day{parts->year(1), month, a});
  }
  // "2024.1" and "1,2024" are numbers.
  if (parts->separator == ',' || (parts->count == 2 && parts->separator == '.')) return std::nullopt;
  if (parts->count != 3 || parts->period != 0) return period_start(*parts);
  if (year_first) return to_seconds({parts->year(0), b, c});
  if (parts->digits[2] == 1 || order == DateOrder::year_first) return std::nullopt;
  return to_seconds(order == DateOrder::day_first ? Day{parts->year(2), b, a} : Day{parts->year(2), a, b});
}

}  // namespace

DateOrder parse_date_order(std::string_view option) {
  std::string letters;
  const bool is_pattern = option.find('%') != std::string_view::npos;
  for (std::size_t i = 0; i < option.size(); ++i) {
    if (is_pattern && (i == 0 || (option[i - 1] != '%' && option[i - 1] != '-') || option[i] == 'M'))
      continue;
    const char letter = to_lower(option[i]) == 'b' ? 'm' : option[i] == 'F' ? 'y' : to_lower(option[i]);
    if (letter == 'd' || letter == 'm' || letter == 'y') letters += letter;
  }
  require(!letters.empty(), "--date-format takes dmy, mdy, ymd or a pattern such as %d/%m/%Y, not ",
          quote(option), ".");
  if (letters[0] == 'y') return DateOrder::year_first;
  return letters[0] == 'd' ? DateOrder::day_first : DateOrder::month_first;
}

std::optional<int> parse_month(std::string_view text) {
  static constexpr std::string_view names[12][4] = {{"january", "januar", "janvier", "enero"},
                                                    {"february", "februar", "février", "febrero"},
                                                    {"march", "märz", "mars", "marzo"},
                                                    {"april", "april", "avril", "abril"},
                                                    {"may", "mai", "mai", "mayo"},
                                                    {"june", "juni", "juin", "junio"},
                                                    {"july", "juli", "juillet", "julio"},
                                                    {"august", "august", "août", "agosto"},
                                                    {"september", "september", "septembre", "septiembre"},
                                                    {"october", "oktober", "octobre", "octubre"},
                                                    {"november", "november", "novembre", "noviembre"},
                                                    {"december", "dezember", "décembre", "diciembre"}};
  if (text.size() < 3 || text.size() > 10) return std::nullopt;
  const std::string start = lower(text);
  for (int month = 0; month < 12; ++month) {
    for (const std::string_view name : names[month]) {
      if (name.starts_with(start)) return month + 1;
    }
  }
  return std::nullopt;
}

std::optional<Date> parse_time_of_day(std::string_view text) {
  std::string spelled(text);
  if (text.find(':') == std::string_view::npos) std::ranges::replace(spelled, '.', ':');
  return parse_clock(spelled);
}

std::optional<Date> parse_date(std::string_view text, DateOrder order) {
  if (text.empty() || text.size() > 64) return std::nullopt;
  // 18.00.00 and 09.30.00 can't be dates.
  if (text.size() == 8 && text[2] == '.' && text.ends_with(".00") &&
      (text.substr(3, 2) == "00" || text.substr(3, 2) > "12"))
    return parse_time_of_day(text);
  std::optional<Date> clock = Date{0, false};
  if (std::size_t start = text.find(':'); start != std::string_view::npos) {
    while (start > 0 && is_digit(text[start - 1])) --start;
    clock = parse_clock(text.substr(start));
    text = text.substr(0, start);
  }
  if (!clock) return std::nullopt;
  if (text.empty()) return clock;
  const auto day = parse_day(text, order);
  return day ? std::optional(Date{*day + clock->seconds, true, clock->utc_offset}) : std::nullopt;
}

bool is_date(std::string_view text) {
  return parse_date(text, DateOrder::day_first) || parse_date(text, DateOrder::month_first);
}

bool is_year(std::string_view text) {
  return text.size() == 4 && parse_digits(text) && text >= "1800" && text <= "2200";
}

std::optional<double> to_seconds(Day day) {
  if (day.year < 1 || day.year > 9999 || day.month < 1 || day.month > 12) return std::nullopt;
  if (day.day < 1 || day.day > days_in_month(day.year, day.month)) return std::nullopt;
  const std::chrono::sys_days date = std::chrono::year(day.year) / day.month / day.day;
  return static_cast<double>(date.time_since_epoch().count()) * seconds_a_day;
}

Day to_day(double seconds) {
  const auto days = static_cast<int>(std::clamp(std::floor(seconds / seconds_a_day), -719162.0, 2932896.0));
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(days))};
  return {static_cast<int>(date.year()), static_cast<int>(static_cast<unsigned>(date.month())),
          static_cast<int>(static_cast<unsigned>(date.day()))};
}

int days_in_month(int year, int month) {
  return static_cast<int>(static_cast<unsigned>((std::chrono::year(year) / month / std::chrono::last).day()));
}

}  // namespace trainer::internal
