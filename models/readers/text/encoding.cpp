#include "text/encoding.hpp"

#include <trainer/detail/utf8.hpp>
#include <trainer/error.hpp>

#include "text/strings.hpp"

namespace trainer::internal {

namespace {

constexpr std::string_view names[] = {"utf-8",    "utf-16le", "utf-16be",
                                      "utf-32le", "utf-32be", "windows-1252"};

bool is_character(char32_t code) { return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF); }

char32_t code_unit(std::string_view bytes, bool big_endian) {
  char32_t unit = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    unit = unit << 8 | static_cast<unsigned char>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return unit;
}

Decoded from_utf8(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || bytes.size() < size) return {Decoded::invalid, 1};
  char32_t code = lead & (0x7F >> size);
  for (std::size_t i = 1; i < size; ++i) {
    if ((bytes[i] & 0xC0) != 0x80) return {Decoded::invalid, 1};
    code = code << 6 | (bytes[i] & 0x3F);
  }
  constexpr char32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  return code >= least[size] && is_character(code) ? Decoded{code, size} : Decoded{Decoded::invalid, 1};
}

Decoded from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() < 2) return {Decoded::invalid, 1};
  const char32_t high = code_unit(bytes.substr(0, 2), big_endian);
  if (is_character(high)) return {high, 2};
  const char32_t low = bytes.size() < 4 ? 0 : code_unit(bytes.substr(2, 2), big_endian);
  if (high >= 0xDC00 || low < 0xDC00 || low > 0xDFFF) return {Decoded::invalid, 2};
  return {0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), 4};
}

Decoded from_utf32(std::string_view bytes, bool big_endian) {
  if (bytes.size() < 4) return {Decoded::invalid, bytes.size()};
  const char32_t code = code_unit(bytes.substr(0, 4), big_endian);
  return {is_character(code) ? code : Decoded::invalid, 4};
}

Decoded from_windows1252(unsigned char byte) {
  // It differs from Latin-1, and so from Unicode, only from 0x80 to 0x9F.
  static constexpr std::u32string_view extra = U"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";
  static_assert(extra.size() == 32);
  return {byte >= 0x80 && byte < 0xA0 ? extra[byte - 0x80] : byte, 1};
}

}  // namespace

std::string_view to_string(Encoding encoding) { return names[static_cast<int>(encoding)]; }

Encoding parse_encoding(std::string_view name) {
  std::string key = lower(name);
  std::erase_if(key, [](char c) { return c == '-' || c == '_'; });
  if (is_one_of(key, {"utf8", "utf8sig", "ascii"})) return Encoding::utf8;
  if (is_one_of(key, {"utf16", "utf16le"})) return Encoding::utf16le;
  if (is_one_of(key, {"utf32", "utf32le"})) return Encoding::utf32le;
  if (is_one_of(key, {"windows1252", "cp1252", "latin1", "iso88591"})) return Encoding::windows1252;
  if (key == "utf16be") return Encoding::utf16be;
  if (key == "utf32be") return Encoding::utf32be;
  throw InvalidArgument(
      concat("--encoding takes utf-8, utf-16le, utf-16be, utf-32le, utf-32be, windows-1252 ",
             "or latin-1, not ", quote(name), ". Save the file as UTF-8."));
}

std::optional<Encoding> evident_encoding(std::string_view first_bytes) {
  using namespace std::string_view_literals;
  if (first_bytes.starts_with("\xEF\xBB\xBF")) return Encoding::utf8;
  if (first_bytes.starts_with("\xFF\xFE\0\0"sv)) return Encoding::utf32le;
  if (first_bytes.starts_with("\0\0\xFE\xFF"sv)) return Encoding::utf32be;
  if (first_bytes.starts_with("\xFF\xFE")) return Encoding::utf16le;
  if (first_bytes.starts_with("\xFE\xFF")) return Encoding::utf16be;
  std::size_t zeros[2] = {0, 0};
  for (std::size_t i = 0; i < first_bytes.size(); ++i) zeros[i % 2] += first_bytes[i] == 0;
  if (zeros[1] > first_bytes.size() / 8 && zeros[0] <= zeros[1] / 16) return Encoding::utf16le;
  if (zeros[0] > first_bytes.size() / 8 && zeros[1] <= zeros[0] / 16) return Encoding::utf16be;
  return std::nullopt;
}

Decoded decode(std::string_view bytes, Encoding encoding) {
  switch (encoding) {
    case Encoding::utf8:
      return from_utf8(bytes);
    case Encoding::utf16le:
    case Encoding::utf16be:
      return from_utf16(bytes, encoding == Encoding::utf16be);
    case Encoding::utf32le:
    case Encoding::utf32be:
      return from_utf32(bytes, encoding == Encoding::utf32be);
    default:
      return from_windows1252(static_cast<unsigned char>(bytes[0]));
  }
}

std::string compose_accents(std::string_view text) {
  struct Accent {
    char32_t mark;
    std::u32string_view letters, composed;
  };
  static constexpr Accent accents[] = {
      {0x300, U"AEIOUaeiou", U"ÀÈÌÒÙàèìòù"},
      {0x301, U"AEIOUYaeiouyCcLlNnRrSsZz", U"ÁÉÍÓÚÝáéíóúýĆćĹĺŃńŔŕŚśŹź"},
      {0x302, U"AEIOUaeiouCcGgHhJjSsWwYy", U"ÂÊÎÔÛâêîôûĈĉĜĝĤĥĴĵŜŝŴŵŶŷ"},
      {0x303, U"ANOanoIiUu", U"ÃÑÕãñõĨĩŨũ"},
      {0x304, U"AaEeIiOoUu", U"ĀāĒēĪīŌōŪū"},
      {0x306, U"AaEeGgIiOoUuИи", U"ĂăĔĕĞğĬĭŎŏŬŭЙй"},
      {0x307, U"CcEeGgIZz", U"ĊċĖėĠġİŻż"},
      {0x308, U"AEIOUaeiouyYЕеІі", U"ÄËÏÖÜäëïöüÿŸЁёЇї"},
      {0x30A, U"AaUu", U"ÅåŮů"},
      {0x30B, U"OoUu", U"ŐőŰű"},
      {0x30C, U"CcDdEeLlNnRrSsTtZz", U"ČčĎďĚěĽľŇňŘřŠšŤťŽž"},
      {0x326, U"SsTt", U"ȘșȚț"},
      {0x327, U"CcGgKkLlNnRrSsTt", U"ÇçĢģĶķĻļŅņŖŗŞşŢţ"},
      {0x328, U"AaEeIiUu", U"ĄąĘęĮįŲų"},
  };
  const std::u32string characters = detail::decode_utf8(text);
  std::string result;
  for (std::size_t i = 0; i < characters.size(); ++i) {
    char32_t character = characters[i];
    for (const Accent& accent : accents) {
      const std::size_t at =
          characters[i + 1] == accent.mark ? accent.letters.find(character) : std::u32string_view::npos;
      if (at == std::u32string_view::npos) continue;
      character = accent.composed[at];
      ++i;
      break;
    }
    detail::append_utf8(result, character);
  }
  return result;
}

}  // namespace trainer::internal

namespace trainer {

std::u32string detail::decode_utf8(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    const auto [character, bytes] = internal::from_utf8(text);
    characters += character == internal::Decoded::invalid ? U'\uFFFD' : character;
    text.remove_prefix(bytes);
  }
  return characters;
}

void detail::append_utf8(std::string& text, char32_t character) {
  if (!internal::is_character(character)) character = U'\uFFFD';
  const int trailing = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  constexpr unsigned leads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(leads[trailing] | character >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (character >> (6 * i) & 0x3F));
}

}  // namespace trainer
