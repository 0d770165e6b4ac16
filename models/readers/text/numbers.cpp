#include "text/numbers.hpp"

#include <charconv>
#include <cmath>
#include <limits>

#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// Removes the first of these that the text starts with, and returns it.
std::string_view take_prefix(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (text.starts_with(prefix)) {
      text.remove_prefix(prefix.size());
      return prefix;
    }
  }
  return {};
}

bool take_minus(std::string_view& text) {
  return !take_prefix(text, {"-", "\u2212", "\u2013", "－"}).empty();
}

/// Moves a run of digits, full-width ones too, to `digits` and returns their number.
std::size_t take_digits(std::string_view& text, std::string& digits) {
  for (std::size_t count = 0;; ++count) {
    const bool full_width =
        text.size() >= 3 && text.starts_with("\xEF\xBC") && text[2] >= '\x90' && text[2] <= '\x99';
    if (!full_width && (text.empty() || !is_digit(text[0]))) return count;
    digits += full_width ? static_cast<char>('0' + (text[2] & 0xF)) : text[0];
    text.remove_prefix(full_width ? 3 : 1);
  }
}

/// Moves the whole part to `digits`. Marks between thousands must stand where they belong.
bool take_whole_part(std::string_view& text, char decimal, std::string& digits) {
  const std::size_t leading = take_digits(text, digits);
  if (leading == 0 || leading > 3 || digits[0] == '0') return true;
  for (std::size_t group = 3;;) {
    std::string_view rest = text;
    const std::string_view mark =
        take_prefix(rest, {decimal == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019"});
    const std::size_t next = mark.empty() ? 0 : take_digits(rest, digits);
    if (next == 0) return group == 3;
    if (next != 3 && (next != 2 || mark != ",")) return false;  // India writes 12,34,567
    group = next;
    text = rest;
  }
}

void take_exponent(std::string_view& text, std::string& digits) {
  if (text.empty() || to_lower(text[0]) != 'e') return;
  std::string_view rest = text.substr(1);
  std::string exponent = take_minus(rest) ? "e-" : "e";
  take_prefix(rest, {"+"});
  if (take_digits(rest, exponent) == 0) return;
  digits += exponent;
  text = rest;
}

double multiplier(std::string_view suffix) {
  if (suffix == " K") return 1;  // kelvin
  suffix = trim(suffix);
  if (suffix == "K" || suffix == "k") return 1e3;
  if (suffix == "M" || is_one_of(suffix, {"mn", "mio", "million"})) return 1e6;
  return suffix == "B" || is_one_of(suffix, {"bn", "billion"}) ? 1e9 : 1;
}

bool is_unit(std::string_view text) {
  if (text.size() > 8 || is_one_of(text, {"am", "pm", "st", "nd", "rd", "th", "e"})) return false;
  return std::ranges::all_of(
      text, [](char c) { return is_letter(c) || c == '%' || c == '/' || c == '$' || (c & 0x80) != 0; });
}

template <class Real>
std::string shortest_text(Real value) {
  char text[48];
  const bool is_plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e15);
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  return {text, std::to_chars(text, text + sizeof text, value, format).ptr};
}

}  // namespace

std::optional<double> parse_double(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::optional<double> parse_plain(std::string_view text) {
  const auto value = parse_double(text);
  return value && std::abs(*value) <= std::numeric_limits<float>::max() ? value : std::nullopt;
}

std::optional<Number> parse_number(std::string_view text, char decimal) {
  if (text.empty() || text.size() > 400) return std::nullopt;
  if (decimal == '.') {
    if (const auto plain = parse_plain(text)) return Number{*plain};
  }
  bool negative = text.size() > 2 && text.front() == '(' && text.back() == ')';
  if (negative) text = trim(text.substr(1, text.size() - 2));
  negative |= take_minus(text);
  take_prefix(text, {"+", "'"});  // the apostrophe makes a spreadsheet keep a number as text
  std::string_view unit = take_prefix(text, {"$", "€", "£", "¥", "₹", "R$", "US$", "USD", "EUR", "CHF"});
  text = trim(text);
  if (!negative) negative = take_minus(text);

  std::string digits;
  if (!take_whole_part(text, decimal, digits)) return std::nullopt;
  if (!take_prefix(text, {std::string_view(&decimal, 1), decimal == '.' ? "．" : "，"}).empty()) {
    digits += '.';
    take_digits(text, digits);
  }
  take_exponent(text, digits);
  const auto magnitude = parse_plain(digits);
  if (!magnitude) return std::nullopt;

  if (!negative && text == "-") negative = take_minus(text);
  const double factor = multiplier(text);
  if (factor == 1 && !text.empty()) unit = trim(text);
  if (!is_unit(unit) || *magnitude * factor > std::numeric_limits<float>::max()) return std::nullopt;
  return Number{*magnitude * (negative ? -factor : factor), unit};
}

std::optional<Number> parse_with_either_mark(std::string_view text, char preferred) {
  const auto number = parse_number(text, preferred);
  return number ? number : parse_number(text, preferred == '.' ? ',' : '.');
}

std::string format_number(double value) { return shortest_text(value); }
std::string format_number(float value) { return shortest_text(value); }

MissingValues::MissingValues(const std::vector<std::string>& added) {
  for (const std::string& spelling : added) {
    words_.emplace_back(trim(spelling));
    auto number = parse_with_either_mark(words_.back());
    if (const auto plain = parse_double(words_.back())) number = Number{*plain};
    if (number && number->unit.empty()) numbers_.push_back(number->value);
  }
}

bool MissingValues::matches_label(std::string_view cell) const {
  return std::find(words_.begin(), words_.end(), cell) != words_.end() || cell.empty() || cell == "NA" ||
         (!is_digit(cell.back()) && is_one_of(cell, {"?", "n/a", "#n/a", "nan", "null", "<na>", "\\n"}));
}

bool MissingValues::matches(std::string_view cell) const {
  if (matches_label(cell)) return true;
  if (is_digit(cell.back())) return false;
  const bool is_spreadsheet_error =
      cell[0] == '#' && (cell.back() == '!' || cell.back() == '?' || cell.back() == '#');
  return is_spreadsheet_error ||
         is_one_of(cell, {"na",     "n.a.", "n.a",  "-nan", "nat",      "none",     "nil", "missing",
                          "(null)", "-",    "--",   "---",  ".",        "..",       "...", "\u2013",
                          "\u2014", "inf",  "-inf", "+inf", "infinity", "-infinity"});
}

bool MissingValues::matches(double value, bool was_float) const {
  return std::ranges::any_of(numbers_, [&](double code) {
    // A code may have passed through a float, as -999.900024 has; but 1000000001 is not 1000000000.
    const bool may_be_rounded = was_float || std::abs(code) < 1e6 || std::abs(code) > 1e19;
    return std::abs(value - code) <= (may_be_rounded ? std::abs(code) * 0x1p-24 : 0);
  });
}

}  // namespace trainer::internal
