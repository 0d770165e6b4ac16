#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace trainer::internal {

enum class Encoding { utf8, utf16le, utf16be, utf32le, utf32be, windows1252 };

std::string_view to_string(Encoding encoding);
/// Throws InvalidArgument with the choices.
Encoding parse_encoding(std::string_view name);
/// What a byte-order mark, or the zero bytes of UTF-16 without one, reveal.
std::optional<Encoding> evident_encoding(std::string_view first_bytes);

struct Decoded {
  static constexpr char32_t invalid = 0xFFFFFFFF;
  char32_t character;
  std::size_t bytes;  ///< At least 1.
};

/// The first character of bytes that aren't empty. It takes at most four of them.
Decoded decode(std::string_view bytes, Encoding encoding);

/// Joins Latin and Cyrillic letters with the accents that follow them as characters of their own, as macOS
/// writes them, so that a word has one spelling.
std::string compose_accents(std::string_view text);

}  // namespace trainer::internal
