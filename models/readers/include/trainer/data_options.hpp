#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

/// How a file is read and cut into examples. Whatever is left empty is inferred from the file; where the
/// file is ambiguous, reading throws DataError and names the option that settles it.
/// A column is given by its name, or by its number from 1.
struct DataOptions {
  /// "tag", "classify", "forecast", "regress", "lm" or "ctc".
  std::string task{};
  /// "conllu", "columns", "sentences", "text", "table", "ucr", "ts", "npy" or "npz".
  std::string format{};
  std::vector<std::string> target{};    ///< The columns or arrays to predict.
  std::vector<std::string> features{};  ///< The only columns or arrays to read as input.
  std::vector<std::string> ignore{};    ///< Columns to leave out.
  std::vector<std::string> time{};      ///< One column, or several such as year, month, day; or "none".
  /// The column that says which sequence a row belongs to, or several with commas between; or "none".
  std::string id{};
  std::vector<std::string> missing{};  ///< Further spellings of a missing value; numbers compare by value.
  std::string delimiter{};             ///< One character, "tab" or "space".
  std::string decimal{};               ///< "." or ",".
  std::string date_format{};           ///< "dmy", "mdy", "ymd", or a pattern such as "%d/%m/%Y %H:%M".
  /// "utf-8", "utf-16", "windows-1252", "shift_jis", or any other name that iconv knows.
  std::string encoding{};
  std::optional<bool> header{};  ///< Whether a table has a row of column names.
  int window = 0;                ///< Steps that a model sees at once; 0 for the task's default.
  int horizon = 0;               ///< Steps to forecast; 0 for the task's default.
  std::vector<double> split{};   ///< Training, validation and test parts, as fractions or as counts.
  bool whiten = false;           ///< Decorrelates numeric inputs by their principal components.
  /// Columns whose values are categories even if they look like numbers.
  std::vector<std::string> categories{};
  /// The column that holds the text to classify, or several with commas between, whose texts are joined.
  std::string text{};
  /// Steps that only warm up a regression's state, and stay out of its loss and metrics.
  std::optional<int> burn_in{};
  /// The inputs of a forecast that are known in advance.
  std::vector<std::string> future{};
  /// Whether a table's classes or regression targets belong to each step, or to the whole sequence.
  std::optional<bool> per_step{};
  int season = 0;         ///< The steps in a season of a forecast; 0 to have it found.
  std::string history{};  ///< A file with the rows that come before those to forecast or score.
};

/// Whether a reader insists on labels, as for training, or takes input without them, as for prediction.
enum class Labels { required, optional };

/// What the readers refuse.
namespace data_limits {
inline constexpr std::size_t file_bytes = (std::size_t{1} << 31) - 1;  ///< Unpacked; none for a plain .npy.
inline constexpr std::size_t line_bytes = std::size_t{1} << 24;
inline constexpr std::size_t word_bytes = 4096;
inline constexpr std::size_t columns = 65536;
inline constexpr int categories = 1024;  ///< Of one input column.
}  // namespace data_limits

}  // namespace trainer
