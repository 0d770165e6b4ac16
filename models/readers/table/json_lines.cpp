#include "table/json_lines.hpp"

#include <functional>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "table/names.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// Takes a key and its value, or none if that is a list.
using Visit = std::function<void(const std::string& key, std::optional<std::string_view> value)>;

/// Listens to nlohmann's parser, which builds no tree this way and hands over numbers as they were written.
class Flattener {
 public:
  Flattener(const TextFile& file, Visit visit) : file_(file), visit_(std::move(visit)) {}

  void parse(std::string_view line) {
    line = trim(line);
    if (line.empty()) return;
    if (!line.starts_with('{') || !nlohmann::json::sax_parse(line, this))
      file_.fail(quote(line), " is not one JSON object. Mend or remove the line.");
  }

  bool null() { return add(""); }
  bool boolean(bool value) { return add(value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return add(concat(value)); }
  bool number_unsigned(std::uint64_t value) { return add(concat(value)); }
  bool number_float(double /*value*/, std::string digits) {
    std::ranges::replace(digits, ',', '.');  // the parser puts in the locale's decimal mark
    return add(digits);
  }
  bool string(const std::string& text) {
    return add(text.find('\xCC') == std::string::npos ? text : compose_accents(text));
  }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(const std::string& name) {
    if (lists_ == 0) key_ = key_.substr(0, prefixes_.back()) + name;
    return true;
  }
  bool start_object(std::size_t /*size*/) {
    if (lists_ > 0) return true;
    if (key_.size() > data_limits::word_bytes)
      file_.fail("the keys of nested objects are longer than the limit of 4096 bytes.");
    key_ = prefixes_.empty() ? "" : key_ + '.';
    prefixes_.push_back(key_.size());
    return true;
  }
  bool end_object() {
    if (lists_ == 0) prefixes_.pop_back();
    return true;
  }
  bool start_array(std::size_t /*size*/) {
    if (lists_++ == 0) visit_(key_, std::nullopt);
    return true;
  }
  bool end_array() {
    --lists_;
    return true;
  }
  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const std::exception& /*error*/) {
    return false;
  }

 private:
  bool add(std::string_view value) {
    if (lists_ == 0) visit_(key_, trim(value));
    return true;
  }

  const TextFile& file_;
  Visit visit_;
  std::string key_;
  std::vector<std::size_t> prefixes_;  ///< For each open object, the length of what its keys start with.
  std::size_t lists_ = 0;              ///< That are open.
};

bool is_among(std::string_view key, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return name_key(name) == name_key(key); });
}

}  // namespace

bool is_json_lines(TextFile& file) {
  file.rewind();
  // One block tells, so that a text whose first line is past the limit is not refused here.
  std::string text;
  file.read_block(text);
  file.rewind();
  const std::size_t start = text.find_first_not_of(" \t\n");
  if (start == std::string::npos || text[start] != '{') return false;
  const std::size_t end = text.find('\n', start);
  const std::string_view inside = trim(std::string_view(text).substr(start + 1, end - start - 1));
  return inside.starts_with('"') && (end == std::string::npos || inside.ends_with('}'));
}

Vocabulary find_json_keys(TextFile& file, const DataOptions& options) {
  Vocabulary all, lists;
  Flattener flattener(file, [&](const std::string& key, std::optional<std::string_view> value) {
    if (static_cast<std::size_t>(all.add(key)) >= data_limits::columns)
      file.fail("there are more than the limit of 65536 columns.");
    if (!value) lists.add(key);
  });
  file.rewind();
  for (std::string_view line; file.read_line(line);) flattener.parse(line);

  Vocabulary keys;
  for (const std::string& key : all.words()) {
    if (lists.find(key) == Vocabulary::absent) {
      keys.add(key);
    } else if (!is_among(key, options.ignore)) {
      if (options.target.empty() ? is_label_name(key) : is_among(key, options.target)) {
        file.refuse(
            quote(key),
            " holds lists, and several labels at once are not supported. Train a model for each label, "
            "or name another key with --target.");
      }
      file.warn(0, quote(key), " holds lists, which are not supported, so it is left out.");
    }
  }
  if (keys.empty())
    file.refuse("the objects hold only lists, which are not supported. Give each row a line.");
  return keys;
}

void read_json_values(const TextFile& file, std::string_view line, const Vocabulary& keys,
                      std::vector<std::string>& values) {
  values.assign(keys.size(), "");
  Flattener(file, [&](const std::string& key, std::optional<std::string_view> value) {
    if (const int column = keys.find(key); value && column != Vocabulary::absent) values[column] = *value;
  }).parse(line);
}

}  // namespace trainer::internal
