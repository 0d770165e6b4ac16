#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/detail/json.hpp>

namespace trainer::internal {

/// Writes a task's predictions as CSV, as a column file or as JSON. Text stays text in each of them.
class Predictions {
 public:
  enum class Style {
    csv,      ///< With a header.
    columns,  ///< Tab-separated, with no header and an empty line after each sequence.
  };

  Predictions(std::function<void(std::string_view)> write, bool json);

  /// Once, before the first row.
  void start(std::vector<std::string> columns, Style style = Style::csv);
  /// A text or a number for each column. NaN leaves the cell empty.
  void row(const std::vector<detail::Json>& cells);
  /// For Style::columns.
  void end_sequence();
  void finish();

 private:
  std::function<void(std::string_view)> write_;
  bool json_;
  Style style_ = Style::csv;
  std::vector<std::string> columns_;
  std::int64_t rows_ = 0;
  std::int64_t sequences_ = 0;
};

}  // namespace trainer::internal
