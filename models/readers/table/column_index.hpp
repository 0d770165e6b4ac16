#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/vocabulary.hpp>

#include "table/layout.hpp"
#include "table/names.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

/// Finds the columns that options name, each in constant time.
class ColumnIndex {
 public:
  explicit ColumnIndex(const Layout& layout) : width_(layout.width()) {
    for (std::size_t i = 0; i < width_; ++i) {
      const std::string& name = layout.names[i];
      exact_.add(name, i);
      loose_.add(name_key(name), i);
      without_unit_.add(name_key(name.substr(0, name.find_first_of("(["))), i);
    }
  }

  /// The column of that name, in any case and spacing and with or without its unit; or of that number from 1.
  std::optional<std::size_t> find(std::string_view name) const {
    const int id = keys_.find(key);
    return id == Vocabulary::absent ? std::nullopt : columns_[id];
  }

  /// The names in an option that takes several with commas between, unless it is one name with a comma in it.
  std::vector<std::string> names_in(const std::string& option) const {
    std::vector<std::string> names = comma_separated(option);
    const bool are_columns =
        std::all_of(names.begin(), names.end(), [&](const auto& name) { return find(name).has_value(); });
    if (exact_.find(option) || (!are_columns && find(option))) return {option};
    return names;
  }

 private:
  /// The column of each key, unless several share it.
  class Keys {
   public:
    void add(std::string_view key, std::size_t column) {
      if (const auto id = static_cast<std::size_t>(keys_.add(key)); id < columns_.size()) {
        columns_[id].reset();
      } else {
        columns_.emplace_back(column);
      }
    }

    std::optional<std::size_t> find(std::string_view key) const {
      if (name.empty()) return std::nullopt;
      if (const auto found = exact_.find(name)) return found;
      const auto number = static_cast<std::size_t>(parse_digits(name).value_or(0));
      if (number >= 1 && number <= width_) return number - 1;
      const auto found = loose_.find(name_key(name));
      return found ? found : without_unit_.find(name_key(name));
    }

   private:
    Vocabulary keys_;
    std::vector<std::optional<std::size_t>> columns_;
  };

  std::size_t width_;
  Keys exact_, loose_, without_unit_;
};

}  // namespace trainer::internal
