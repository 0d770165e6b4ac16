#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::internal {

/// A finite number as programs write it: "-2.76E-4". It is decimal, whatever zeros lead it.
std::optional<double> parse_double(std::string_view text);
/// The same, unless it is too large for a float.
std::optional<double> parse_plain(std::string_view text);

struct Number {
  double value;
  std::string_view unit;  ///< "%", "kg", "€"; empty if there is none.
};

/// A number as people write it, with that decimal mark: "1.234,5", "(12)", "$3.2K", "15 %", "1 000".
std::optional<Number> parse_number(std::string_view text, char decimal);
/// With that decimal mark, or else with the other.
std::optional<Number> parse_with_either_mark(std::string_view text, char preferred = '.');
inline bool is_number(std::string_view text) { return parse_with_either_mark(text).has_value(); }

/// The shortest text that reads back as the same value; whole numbers have no exponent.
std::string format_number(double value);
std::string format_number(float value);

/// The usual spellings of a missing value, and those that the user adds.
class MissingValues {
 public:
  explicit MissingValues(const std::vector<std::string>& added = {});

  /// Whether a cell among numbers or dates is missing. An added number matches by value.
  bool matches(std::string_view cell) const;
  /// As matches(), but "none", "-" and the like may well be labels.
  bool matches_label(std::string_view cell) const;
  /// `was_float` says that the value has been rounded to a float, unlike the added numbers.
  bool matches(double value, bool was_float = false) const;
  bool has_numbers() const { return !numbers_.empty(); }

 private:
  std::vector<std::string> words_;
  std::vector<double> numbers_;
};

}  // namespace trainer::internal
