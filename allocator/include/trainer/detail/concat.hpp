#pragma once

#include <charconv>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

// Nothing under trainer::detail is part of the stable interface.
namespace trainer::detail {

template <class T>
void append_text(std::string& text, const T& part) {
  if constexpr (std::is_same_v<T, char> || std::is_convertible_v<T, std::string_view>) {
    text += part;
  } else if constexpr (std::is_floating_point_v<T>) {
    char digits[32];
    text.append(digits, std::to_chars(digits, std::end(digits), part, std::chars_format::general, 6).ptr);
  } else if constexpr (std::is_integral_v<T>) {
    text += std::to_string(part);
  } else if constexpr (std::is_enum_v<T>) {
    text += to_string(part);
  } else if constexpr (requires { part.native(); }) {
    text += part.native();
  } else if constexpr (requires { part.to_string(); }) {
    text += part.to_string();
  } else {
    for (auto item = part.begin(); item != part.end(); ++item)
      append_text(text += item == part.begin() ? "" : ", ", *item);
  }
}

/// Refers to a value of any type, so that the many messages share their code, and compile quickly.
struct TextPart {
  TextPart(const char* text)
      : value(text), append([](std::string& to, const void* at) { to += static_cast<const char*>(at); }) {}
  template <class T>
  TextPart(const T& part)
      : value(static_cast<const void*>(&part)),
        append([](std::string& to, const void* at) { append_text(to, *static_cast<const T*>(at)); }) {}

  const void* value;
  void (*append)(std::string& text, const void* value);
};

[[gnu::noinline]] inline std::string join(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) part.append(text, part.value);
  return text;
}

/// Joins strings, paths, shapes, named enums, numbers (six significant digits) and lists of them (with
/// commas), whatever the process's locale.
std::string concat(const auto&... parts) { return join({parts...}); }

/// With that many digits after the point.
inline std::string decimal(double value, int digits = 1) {
  char text[384];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::fixed, digits).ptr};
}

/// "512 B", "1.5 KiB", "20.0 MiB", "2.0 GiB".
inline std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  const char* units[] = {" KiB", " MiB", " GiB", " TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  int unit = 0;
  for (; amount >= 1024 && unit < 3; ++unit) amount /= 1024;
  return decimal(amount) + units[unit];
}

}  // namespace trainer::detail
