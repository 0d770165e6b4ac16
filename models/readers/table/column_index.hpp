#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/vocabulary.hpp>

#include "table/layout.hpp"

namespace trainer::internal {

/// Finds the columns that options name, each in constant time.
class ColumnIndex {
 public:
  explicit ColumnIndex(const Layout& layout);

  /// The column of that name, in any case and spacing and with or without its unit; or of that number from 1.
  std::optional<std::size_t> find(std::string_view name) const;
  /// The names in an option that takes several with commas between, unless it is one name with a comma in it.
  std::vector<std::string> names_in(const std::string& option) const;

 private:
  /// The column of each key, unless several share it.
  class Keys {
   public:
    void add(std::string_view key, std::size_t column);
    std::optional<std::size_t> find(std::string_view key) const;

   private:
    Vocabulary keys_;
    std::vector<std::optional<std::size_t>> columns_;
  };

  std::size_t width_;
  Keys exact_, loose_, without_unit_;
};

}  // namespace trainer::internal
