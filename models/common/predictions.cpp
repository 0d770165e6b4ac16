#include <utility>

#include "common/predictions.hpp"

namespace trainer::internal {

using detail::Json;

namespace {

/// A spreadsheet would run a cell that starts as a formula does, even in quotes. An apostrophe stops that.
std::string csv_text(const std::string& text) {
  const bool number = text.find_first_not_of("0123456789.", 1) == std::string::npos && text.size() > 1;
  const bool formula = text.find_first_of("=@\t\r") == 0 || (text.find_first_of("+-") == 0 && !number);
  if (!formula && text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = formula ? "\"'" : "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

Predictions::Predictions(std::function<void(std::string_view)> write, bool json)
    : write_(std::move(write)), json_(json) {}

void Predictions::start(std::vector<std::string> columns, Style style) {
  columns_ = std::move(columns);
  style_ = style;
  if (json_) {
    write_("{\"predictions\":[");
  } else if (style == Style::csv) {
    row({columns_.begin(), columns_.end()});
  }
}

void Predictions::row(const std::vector<Json>& cells) {
  std::string line;
  if (json_) {
    Json object;
    if (style_ == Style::columns) object.set("sequence", sequences_ + 1);
    for (std::size_t i = 0; i < cells.size(); ++i) object.set(columns_.at(i), cells[i]);
    line = (rows_ == 0 ? "\n" : ",\n") + object.dump();
  } else {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (i > 0) line += style_ == Style::csv ? ',' : '\t';
      if (cells[i].is_text()) {
        line += style_ == Style::csv ? csv_text(cells[i].as<std::string>()) : cells[i].as<std::string>();
      } else if (const std::string number = cells[i].dump(); number != "null") {
        line += number;
      }
    }
    line += '\n';
  }
  ++rows_;
  write_(line);
}

void Predictions::end_sequence() {
  ++sequences_;
  if (!json_) write_("\n");
}

void Predictions::finish() {
  if (json_) write_("\n]}\n");
}

}  // namespace trainer::internal
