#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/vectors.hpp>

// Unlike <cctype>, nothing here depends on the locale.
namespace trainer::internal {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
constexpr bool is_letter(char c) { return to_lower(c) >= 'a' && to_lower(c) <= 'z'; }
constexpr bool is_control(char32_t c) { return c < 0x20 || (c >= 0x7F && c < 0xA0); }
constexpr bool is_blank(char c) { return c == ' ' || c == '\t'; }

/// Without blanks, no-break spaces and zero-width marks at either end.
std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
/// Whether the text equals one of these lower-case words, whatever its case.
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words);
/// The value of a run of at most 18 digits.
std::optional<std::int64_t> parse_digits(std::string_view text);
/// The number from 1 that an option names a column by, or 0 if it is a name.
inline std::size_t column_number(std::string_view name) { return parse_digits(name).value_or(0); }

/// Cuts at each delimiter and trims the parts. A space stands for any run of blanks. Stops after one part
/// more than data_limits::columns.
void split(std::string_view line, char delimiter, std::vector<std::string_view>& parts);
/// The character that a --delimiter option names.
char parse_delimiter(std::string_view option);

/// With a space for each control character, which a terminal would act on.
std::string printable(std::string_view text);
/// A user's text for a message: quoted, shortened, and without control characters.
std::string quote(std::string_view text);
/// The first few of the names, quoted, with commas.
std::string quote_list(const std::vector<std::string>& names);
/// "1 row", "2 rows".
std::string counted(std::size_t count, std::string_view noun);

}  // namespace trainer::internal
