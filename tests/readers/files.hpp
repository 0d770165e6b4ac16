#pragma once

#include <cmath>
#include <string>
#include <vector>

#include <trainer/error.hpp>
#include <trainer/sequence_data.hpp>

#include "support/test.hpp"

namespace test {

inline trainer::SequenceData read(const std::string& contents, const trainer::DataOptions& options = {},
                                  trainer::Labels labels = trainer::Labels::required) {
  const TemporaryFolder folder;
  return trainer::read_sequences(folder.write("data.csv", contents), options, labels);
}

/// Whether one of a reader's warnings has that in it.
inline bool warns(const auto& data, const std::string& part) {
  for (const std::string& warning : data.warnings) {
    if (warning.find(part) != std::string::npos) return true;
  }
  return false;
}

/// A table's values as text, with "_" for a missing one.
inline std::string shown(const trainer::Table& table) {
  std::string text;
  for (const float value : table.values) {
    std::string digits = std::to_string(value);
    digits.erase(digits.find_last_not_of('0') + 1);
    if (digits.back() == '.') digits.pop_back();
    text += (text.empty() ? "" : " ") + (std::isnan(value) ? "_" : digits);
  }
  return text;
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

using Names = std::vector<std::string>;

}  // namespace test
