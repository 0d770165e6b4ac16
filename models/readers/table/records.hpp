#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/vocabulary.hpp>

#include "text/text_file.hpp"

namespace trainer::internal {

struct Dialect {
  /// A space stands for any run of blanks; 0 makes each line one cell.
  char delimiter = ',';
  bool quotes = true;   ///< Whether a quotation mark at the start of a cell encloses it.
  char terminator = 0;  ///< Ends each row, if not 0.
  /// Makes each line a JSON object, whose values under these keys are the cells.
  std::shared_ptr<const Vocabulary> json_keys;
};

using Cells = std::vector<std::string_view>;

/// Cuts a file into records of trimmed cells, by the rules of CSV, where a quoted cell may span lines.
class Records {
 public:
  /// Starts at the top of the file.
  Records(TextFile& file, const Dialect& dialect);

  /// False at the end. The cells are valid until the next call.
  bool next();
  Cells& cells() { return cells_; }
  /// Where the record starts.
  std::size_t line() const { return line_; }
  /// Whether a cell so far opened with a quotation mark but was not quoted as CSV has it.
  bool saw_loose_quote() const { return saw_loose_quote_; }
  /// Whether a quotation mark in this record is never closed, so that it took in lines that aren't its own.
  bool ran_over() const { return ran_over_; }

 private:
  /// Appends a cell's text and leaves `rest` at the delimiter after it; false if it is not a quoted cell.
  bool take_quoted(std::string_view& rest);
  void split_with_quotes(std::string_view rest);
  std::size_t find_delimiter(std::string_view text) const;
  std::string_view skip_padding(std::string_view text) const;

  TextFile& file_;
  Dialect dialect_;
  std::string unquoted_;
  std::vector<std::size_t> ends_;
  std::vector<std::string> json_values_;
  Cells cells_;
  std::size_t line_ = 0;
  bool saw_loose_quote_ = false;
  bool ran_over_ = false;
};

}  // namespace trainer::internal
