#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <trainer/detail/export.hpp>

namespace trainer::detail {

/// The characters of UTF-8 text; a byte that is not valid becomes U+FFFD.
TRAINER_API std::u32string decode_utf8(std::string_view text);
TRAINER_API void append_utf8(std::string& text, char32_t character);
inline std::string encode_utf8(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) append_utf8(text, character);
  return text;
}
inline std::string valid_utf8(std::string_view bytes) { return encode_utf8(decode_utf8(bytes)); }

inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }
inline std::size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

TRAINER_API char32_t to_lower(char32_t character);
/// One spelling for all that differ only in case, width or composition: NFKC with case folding.
TRAINER_API std::string fold(std::string_view text);

}  // namespace trainer::detail
