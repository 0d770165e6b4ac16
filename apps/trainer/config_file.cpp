#include <algorithm>
#include <charconv>
#include <fstream>

#include <toml++/toml.h>

#include "option.hpp"

namespace cli {
namespace {

/// Puts the words of a line's value in quotes, so that `model = gru` and `seed = 010`, which are not TOML,
/// mean what they do on the command line. False if the line is not that plain.
bool quote_words(std::string& text, std::size_t line) {
  std::size_t start = 0;
  for (; line > 1; --line) start = text.find('\n', start) + 1;
  start = text.find_first_of("=\n", start);
  if (start == std::string::npos || text[start] != '=') return false;
  ++start;
  const std::size_t end = std::min(text.size(), text.find_first_of("#\r\n\"'{", start));
  const std::string_view after = std::string_view(text).substr(end - 1, 2);
  if (after.find_first_of("#\"'{") != std::string::npos && after != " #" && after != "\t#") return false;

  constexpr const char* separators = " \t,[]";
  std::string words;
  for (std::size_t first = start; (first = text.find_first_not_of(separators, first)) < end;) {
    const std::size_t last = std::min(end, text.find_first_of(separators, first));
    words += concat('\'', text.substr(first, last - first), "',");
    first = last;
  }
  text.replace(start, end - start, '[' + words + ']');
  return !words.empty();
}

toml::table parse(std::string text, const std::string& path) {
  for (int repairs = 0;; ++repairs) {
    try {
      return toml::parse(text);
    } catch (const toml::parse_error& error) {
      const std::size_t line = error.source().begin.line;
      if (repairs < 200 && quote_words(text, line)) continue;
      throw InvalidArgument(
          concat(path, ", line ", line, ": ", error.description(),
                 ". Write TOML, as hidden = 256, crf = true, prompt = \"Once upon\" and # a comment"));
    }
  }
}

void add_values(const toml::node& node, std::vector<std::string>& values, const std::string& path) {
  char digits[32];
  if (const auto* list = node.as_array()) {
    for (const toml::node& item : *list) add_values(item, values, path);
  } else if (const auto* text = node.as_string()) {
    values.push_back(text->get());
  } else if (const auto* flag = node.as_boolean()) {
    values.emplace_back(flag->get() ? "true" : "false");
  } else if (const auto* whole = node.as_integer()) {
    values.push_back(concat(whole->get()));
  } else if (const auto* real = node.as_floating_point()) {
    values.emplace_back(digits, std::to_chars(digits, std::end(digits), real->get()).ptr);
  } else {
    throw InvalidArgument(concat(
        path, ", line ", node.source().begin.line,
        node.is_table() ? ": options stand at the top, not in a table" : ": put dates and times in quotes"));
  }
}

}  // namespace

std::map<std::string, std::vector<std::string>> read_config(const std::string& path,
                                                            const std::string& benchmark) {
  std::string text(1 << 20, ' ');
  std::ifstream file(path, std::ios::binary);
  require(!file.read(text.data(), std::ssize(text)), path, " has 1 MiB or more, so it is no file of options");
  require(file.eof(), "can't read the --config file ", path);
  text.resize(file.gcount());

  std::map<std::string, std::vector<std::string>> values;
  const toml::table root = parse(std::move(text), path);
  for (const toml::table* table : {&root, root["default"].as_table(), root[benchmark].as_table()}) {
    if (table == nullptr) continue;
    for (const auto& [key, node] : *table) {
      const bool is_section = table == &root && node.is_table() && (key == "default" || !benchmark.empty());
      if (!is_section) add_values(node, values[std::string(key.str())] = {}, path);
    }
  }
  return values;
}

}  // namespace cli
