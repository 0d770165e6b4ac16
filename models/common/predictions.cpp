#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "common/predictions.hpp"

namespace trainer::internal {

using detail::Json;

namespace {

/// A spreadsheet would run a cell that starts as a formula does, even in quotes. An apostrophe stops that.
std::string csv_text(std::string_view text) {
  const bool number = text.find_first_not_of("0123456789.", 1) == std::string::npos && text.size() > 1;
  const bool formula = text.find_first_of("=@\t\r") == 0 || (text.find_first_of("+-") == 0 && !number);
  if (!formula && text.find_first_of(",;\"\t\r\n") == std::string::npos) return std::string(text);
  std::string quoted = formula ? "\"'" : "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

/// Appends underscores until no two names are equal. The user's have the first pick.
void make_distinct(std::vector<Predictions::Name>& names) {
  std::unordered_set<std::string> taken;
  for (const bool users : {true, false}) {
    for (Predictions::Name& name : names) {
      while (name.is_users == users && !taken.insert(name.text).second) name.text += '_';
    }
  }
}

}  // namespace

std::vector<Predictions::Name> users_names(const std::vector<std::string>& names) {
  return transformed(names, [](const std::string& name) { return Predictions::Name{name, true}; });
}

std::string PredictionWriter::text_cell(std::string_view text) const {
  return json_ ? Json(text).dump() : header_.tagged ? std::string(text) : csv_text(text);
}

std::string PredictionWriter::number_cell(double value) const {
  if (!std::isfinite(value)) return json_ ? "null" : "";
  // A number that is a float gets no more digits than a float has.
  const bool single = std::abs(value) < 1e7 && static_cast<float>(value) == value;
  char digits[32];
  char* const end = digits + sizeof digits;
  return {digits,
          (single ? std::to_chars(digits, end, static_cast<float>(value)) : std::to_chars(digits, end, value))
              .ptr};
}

void PredictionWriter::start(Header header) {
  header_ = std::move(header);
  std::vector<Name> names = header_.keys;
  if (json_ && header_.tagged) names.insert(names.begin(), {"sequence"});
  if (!header_.label.empty() && !header_.label_last) names.push_back({header_.label});
  if (header_.probabilities) names.push_back({"probability"});
  for (const Name& value : header_.values) {
    if (!header_.probabilities) names.push_back(value);
    if (header_.probabilities && all_probabilities_) names.push_back({"probability_" + value.text});
  }
  if (header_.label_last) names.push_back({header_.label});
  make_distinct(names);
  for (const Name& name : names) columns_.push_back(text_cell(name.text));
  if (json_) pending_ += "{\"predictions\":[";
  if (!json_ && !header_.tagged) write_line(columns_);
}

void PredictionWriter::row(std::size_t sequence, std::span<const Json> keys, std::string_view label,
                           std::span<const double> values) {
  std::vector<std::string> cells;
  if (json_ && header_.tagged) cells.push_back(std::to_string(sequence + 1));
  for (const Json& key : keys) cells.push_back(key.is_text() ? text_cell(key.as<std::string>()) : key.dump());
  if (!header_.label.empty() && !header_.label_last) cells.push_back(text_cell(label));
  if (header_.probabilities) cells.push_back(number_cell(std::ranges::max(values)));
  if (!header_.probabilities || all_probabilities_) {
    for (const double value : values) cells.push_back(number_cell(value));
  }
  if (header_.label_last) cells.push_back(text_cell(label));
  write_line(cells);
  ++rows_;
}

void PredictionWriter::write_line(const std::vector<std::string>& cells) {
  pending_ += !json_ ? "" : rows_ == 0 ? "\n{" : ",\n{";
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (i > 0) pending_ += header_.tagged && !json_ ? '\t' : ',';
    if (json_) pending_.append(columns_.at(i)) += ':';
    pending_ += cells[i];
  }
  pending_ += json_ ? '}' : '\n';
  if (pending_.size() >= 65536) write_(std::exchange(pending_, {}));
}

void PredictionWriter::end_sequence() {
  if (!json_) pending_ += '\n';
}

void PredictionWriter::finish() { write_(json_ ? pending_ + "\n]}\n" : pending_); }

void PredictionList::row(std::size_t sequence, std::span<const Json> /*keys*/, std::string_view label,
                         std::span<const double> values) {
  Prediction& prediction = all.at(sequence);
  if (labelled) prediction.labels.emplace_back(label);
  prediction.values.insert(prediction.values.end(), values.begin(), values.end());
}

}  // namespace trainer::internal
