#pragma once

#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>

// Nothing under trainer::detail is part of the stable interface.
namespace trainer::detail {

template <class T>
void append_text(std::string& text, const T& part) {
  if constexpr (std::is_same_v<T, char>) {
    text += part;
  } else if constexpr (std::is_floating_point_v<T>) {
    char digits[32];
    text.append(digits,
                std::to_chars(digits, digits + sizeof digits, part, std::chars_format::general, 6).ptr);
  } else if constexpr (std::is_integral_v<T>) {
    text += std::to_string(part);
  } else if constexpr (requires { part.native(); }) {
    text += part.native();
  } else {
    text += std::string_view(part);
  }
}

/// Joins strings, paths and numbers (six significant digits), whatever the process's locale.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

/// "512 B", "1.5 KiB", "20.0 MiB", "2.0 GiB".
inline std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  const char* units[] = {" KiB", " MiB", " GiB", " TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  int unit = 0;
  for (; amount >= 1024 && unit < 3; ++unit) amount /= 1024;
  char digits[32];
  char* end = std::to_chars(digits, digits + sizeof digits, amount, std::chars_format::fixed, 1).ptr;
  return std::string(digits, end) + units[unit];
}

}  // namespace trainer::detail
