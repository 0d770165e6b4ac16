#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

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
      add(exact_, name, i);
      add(loose_, name_key(name), i);
      add(without_unit_, name_key(name.substr(0, name.find_first_of("(["))), i);
    }
  }

  /// The column of that name, in any case and spacing and with or without its unit; or of that number from 1.
  std::optional<std::size_t> find(std::string_view name) const {
    if (name.empty()) return std::nullopt;
    if (const auto found = in(exact_, std::string(name))) return found;
    const std::size_t number = column_number(name);
    if (number >= 1 && number <= width_) return number - 1;
    const auto found = in(loose_, name_key(name));
    return found ? found : in(without_unit_, name_key(name));
  }

  /// The names in an option that takes several with commas between, unless it is one name with a comma in it.
  std::vector<std::string> names_in(const std::string& option) const {
    std::vector<std::string> names = comma_separated(option);
    const bool are_columns =
        std::ranges::all_of(names, [&](const auto& name) { return find(name).has_value(); });
    if (in(exact_, option) || (!are_columns && find(option))) return {option};
    return names;
  }

 private:
  /// The column of each key, unless several share it.
  using Keys = std::unordered_map<std::string, std::optional<std::size_t>>;

  static void add(Keys& keys, const std::string& key, std::size_t column) {
    if (const auto [entry, is_new] = keys.emplace(key, column); !is_new) entry->second.reset();
  }
  static std::optional<std::size_t> in(const Keys& keys, const std::string& key) {
    return keys.contains(key) ? keys.at(key) : std::nullopt;
  }

  std::size_t width_;
  Keys exact_, loose_, without_unit_;
};

}  // namespace trainer::internal
