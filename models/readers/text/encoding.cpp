#include "text/encoding.hpp"

#include <utf8proc.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <new>

#include <trainer/detail/utf8.hpp>
#include <trainer/error.hpp>

#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// Files that are said to be Latin-1 hold the quotation marks and euro signs of Windows-1252.
std::string usual_name(std::string_view encoding) {
  std::string key = lower(encoding);
  std::erase_if(key, [](char c) { return c == '-' || c == '_'; });
  if (is_one_of(key, {"utf8", "utf8sig", "ascii"})) return "utf-8";
  if (is_one_of(key, {"windows1252", "cp1252", "latin1", "iso88591"})) return "windows-1252";
  if (is_one_of(key, {"utf16", "utf32"})) key += "le";
  return key.starts_with("utf") ? key.insert(3, "-") : lower(encoding);
}

iconv_t open_converter(const std::string& encoding) {
  static_assert(sizeof(wchar_t) == sizeof(char32_t));
  iconv_t converter = iconv_open("WCHAR_T", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) != -1) return converter;
  throw InvalidArgument(concat("--encoding takes a name that iconv --list shows, such as utf-8, utf-16le or ",
                               "windows-1252, not ", quote(encoding), "."));
}

}  // namespace

std::optional<std::string> evident_encoding(std::string_view first_bytes) {
  using namespace std::string_view_literals;
  if (first_bytes.starts_with("\xEF\xBB\xBF")) return "utf-8";
  if (first_bytes.starts_with("\xFF\xFE\0\0"sv)) return "utf-32le";
  if (first_bytes.starts_with("\0\0\xFE\xFF"sv)) return "utf-32be";
  if (first_bytes.starts_with("\xFF\xFE")) return "utf-16le";
  if (first_bytes.starts_with("\xFE\xFF")) return "utf-16be";
  std::size_t zeros[2] = {0, 0};
  for (std::size_t i = 0; i < first_bytes.size(); ++i) zeros[i % 2] += first_bytes[i] == 0;
  if (zeros[1] > first_bytes.size() / 8 && zeros[0] <= zeros[1] / 16) return "utf-16le";
  if (zeros[0] > first_bytes.size() / 8 && zeros[1] <= zeros[0] / 16) return "utf-16be";
  return std::nullopt;
}

Decoder::Decoder(std::string_view encoding)
    : encoding_(usual_name(encoding)), converter_(open_converter(encoding_), iconv_close) {}

std::u32string_view Decoder::decode(std::string& bytes, bool is_last_block) {
  const std::size_t unit = encoding_.starts_with("utf-16") ? 2 : encoding_.starts_with("utf-32") ? 4 : 1;
  characters_.clear();
  char* next = bytes.data();
  std::size_t left = bytes.size();
  for (bool more = true; more;) {
    char32_t buffer[1024];
    char* end = reinterpret_cast<char*>(buffer);
    std::size_t room = sizeof buffer;
    // Without input, iconv gives up a letter that it held back in case an accent followed.
    const bool flushes = left == 0 && is_last_block;
    const bool failed = iconv(converter_.get(), flushes ? nullptr : &next, &left, &end, &room) == SIZE_MAX;
    const int error = failed ? errno : 0;
    characters_.append(buffer, (sizeof buffer - room) / sizeof(char32_t));
    if (error == EILSEQ || (error == EINVAL && is_last_block)) {
      // Windows reads the five bytes that its code page leaves open as Latin-1 does.
      characters_ += encoding_ == "windows-1252" ? static_cast<unsigned char>(*next) : invalid;
      next += std::min(unit, left);
      left -= std::min(unit, left);
    }
    more = is_last_block ? !flushes : left > 0 && error != EINVAL;
  }
  bytes.erase(0, bytes.size() - left);
  return characters_;
}

std::string compose_accents(std::string_view text) {
  const std::u32string characters = detail::decode_utf8(text);
  std::string result;
  for (std::size_t i = 0; i < characters.size(); ++i) {
    utf8proc_int32_t pair[] = {static_cast<int>(characters[i]), static_cast<int>(characters[i + 1])};
    const bool joins =
        pair[1] != 0 && utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE) == 1 &&
        (pair[0] < 0x180 || std::u32string_view(U"ȘșȚțЁёЇїЙй").find(pair[0]) != std::string::npos);
    detail::append_utf8(result, joins ? pair[0] : characters[i]);
    i += joins;
  }
  return result;
}

}  // namespace trainer::internal

namespace trainer::detail {

std::u32string decode_utf8(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &character);
    characters += size > 0 ? static_cast<char32_t>(character) : U'\uFFFD';
    text.remove_prefix(size > 0 ? size : 1);
  }
  return characters;
}

void append_utf8(std::string& text, char32_t character) {
  const auto code = static_cast<utf8proc_int32_t>(character);
  utf8proc_uint8_t bytes[4];
  const auto size = utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : 0xFFFD, bytes);
  text.append(reinterpret_cast<const char*>(bytes), size);
}

char32_t to_lower(char32_t character) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(character)); }

std::string fold(std::string_view text) {
  utf8proc_uint8_t* result = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT |
                                                  UTF8PROC_CASEFOLD));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return size < 0 ? std::string(text) : std::string(reinterpret_cast<const char*>(result), size);
}

}  // namespace trainer::detail
