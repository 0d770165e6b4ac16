#include "text/strings.hpp"

#include <trainer/data_options.hpp>
#include <trainer/detail/utf8.hpp>
#include <trainer/error.hpp>

namespace trainer::internal {

std::string_view trim(std::string_view text) {
  static constexpr std::string_view invisible[] = {" ", "\t", "\u00A0", "\u202F", "\u200B", "\uFEFF"};
  const auto is_plain = [](char c) { return c > ' ' && c < 127; };
  for (std::size_t before = 0; !text.empty() && before != text.size();) {
    if (is_plain(text.front()) && is_plain(text.back())) break;
    before = text.size();
    for (const std::string_view mark : invisible) {
      if (text.starts_with(mark)) text.remove_prefix(mark.size());
      if (text.ends_with(mark)) text.remove_suffix(mark.size());
    }
  }
  return text;
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = to_lower(c);
  return result;
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return std::equal(text.begin(), text.end(), word.begin(), word.end(),
                      [](char a, char b) { return to_lower(a) == b; });
  });
}

std::optional<std::int64_t> parse_digits(std::string_view text) {
  if (text.empty() || text.size() > 18) return std::nullopt;
  std::int64_t value = 0;
  for (const char c : text) {
    if (!is_digit(c)) return std::nullopt;
    value = value * 10 + (c - '0');
  }
  return value;
}

void split(std::string_view line, char delimiter, std::vector<std::string_view>& parts) {
  parts.clear();
  while (parts.size() <= data_limits::columns) {
    if (delimiter == ' ') line = trim(line);
    const std::size_t end = delimiter == ' ' ? line.find_first_of(" \t") : line.find(delimiter);
    parts.push_back(trim(line.substr(0, end)));
    if (end == std::string_view::npos) break;
    line.remove_prefix(end + 1);
  }
}

char parse_delimiter(std::string_view option) {
  if (is_one_of(option, {"tab", "\\t"})) return '\t';
  if (is_one_of(option, {"space", "whitespace"})) return ' ';
  if (is_one_of(option, {"comma"})) return ',';
  if (is_one_of(option, {"semicolon"})) return ';';
  if (option.size() == 1 && option != "\"" && option != "\n" && (option[0] & 0x80) == 0) return option[0];
  throw InvalidArgument(concat("--delimiter takes one character, tab or space, not ", quote(option), "."));
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char32_t c : detail::decode_utf8(text)) detail::append_utf8(result, is_control(c) ? U' ' : c);
  return result;
}

std::string quote(std::string_view text) {
  std::size_t end = std::min<std::size_t>(text.size(), 40);
  while (end > 0 && end < text.size() && !detail::starts_character(text[end])) --end;
  return concat('"', printable(text.substr(0, end)), end < text.size() ? "...\"" : "\"");
}

std::string quote_list(const std::vector<std::string>& names) {
  constexpr std::size_t shown = 12;
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), shown); ++i) list += (i ? ", " : "") + quote(names[i]);
  return names.size() > shown ? concat(list, " and ", names.size() - shown, " more") : list;
}

std::string counted(std::size_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

}  // namespace trainer::internal
