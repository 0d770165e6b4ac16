#include "table/records.hpp"

#include "table/json_lines.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

Records::Records(TextFile& file, const Dialect& dialect) : file_(file), dialect_(dialect) { file_.rewind(); }

std::size_t Records::find_delimiter(std::string_view text) const {
  const char delimiter = dialect_.delimiter;
  return std::min(delimiter == ' ' ? text.find_first_of(" \t") : text.find(delimiter), text.size());
}

std::string_view Records::skip_padding(std::string_view text) const {
  while (!text.empty() && is_blank(text[0]) && (text[0] != dialect_.delimiter || text[0] == ' ')) {
    text.remove_prefix(1);
  }
  return text;
}

bool Records::take_quoted(std::string_view& rest) {
  const std::size_t start = unquoted_.size();
  std::string_view text = rest.substr(1);
  bool spans_lines = false;
  while (true) {
    const std::size_t mark = text.find('"');
    unquoted_ += text.substr(0, mark);
    if (mark == std::string_view::npos) {
      spans_lines = true;
      unquoted_ += '\n';
      if (unquoted_.size() > data_limits::line_bytes || !file_.read_line(text)) break;
      continue;
    }
    const bool escaped = mark > 0 && text[mark - 1] == '\\';
    text.remove_prefix(mark + 1);
    const std::string_view after = dialect_.delimiter == ' ' ? text : skip_padding(text);
    if (find_delimiter(after.substr(0, 1)) == 0) {
      rest = after;
      return true;
    }
    if (escaped && !text.starts_with('"')) {
      unquoted_.back() = '"';
    } else if (text.starts_with('"')) {
      unquoted_ += '"';
      text.remove_prefix(1);
    } else {
      break;
    }
  }
  saw_loose_quote_ = true;
  unquoted_.resize(start);
  if (spans_lines) {
    ran_over_ = true;
    rest = {};
  }
  return false;
}

void Records::split_with_quotes(std::string_view rest) {
  unquoted_.clear();
  ends_.clear();
  if (dialect_.delimiter == ' ') rest = trim(rest);
  while (ends_.size() <= data_limits::columns) {
    rest = skip_padding(rest);
    if (!rest.starts_with('"') || !take_quoted(rest)) {
      const std::size_t end = find_delimiter(rest);
      unquoted_ += rest.substr(0, end);
      rest.remove_prefix(end);
    }
    ends_.push_back(unquoted_.size());
    if (rest.empty()) break;
    rest.remove_prefix(1);
  }
  cells_.clear();
  std::size_t start = 0;
  for (const std::size_t end : ends_) {
    cells_.push_back(trim(std::string_view(unquoted_).substr(start, end - start)));
    start = end;
  }
}

bool Records::next() {
  std::string_view line;
  if (!file_.read_line(line)) return false;
  line_ = file_.line_number();
  ran_over_ = false;
  if (const std::string_view text = trim(line);
      dialect_.terminator != 0 && text.ends_with(dialect_.terminator))
    line = line.substr(0, line.rfind(dialect_.terminator));
  if (dialect_.json_keys) {
    read_json_values(file_, line, *dialect_.json_keys, json_values_);
    cells_.assign(json_values_.begin(), json_values_.end());
  } else if (dialect_.quotes && line.find('"') != std::string_view::npos) {
    split_with_quotes(line);
  } else {
    split(line, dialect_.delimiter, cells_);
  }
  return true;
}

}  // namespace trainer::internal
