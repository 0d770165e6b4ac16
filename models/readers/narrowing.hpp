#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <trainer/sequence_data.hpp>

namespace trainer::internal {

/// Turns a table's numbers into floats, and notices where that blurs them: where the change from one value of
/// a sequence to the next is off by more than a sixteenth, as in 1,000,000,001 and 1,000,000,002. The reader
/// then goes over the numbers again, and they are stored relative to one of them. Other columns keep their
/// bits.
class Narrowing {
 public:
  explicit Narrowing(std::size_t width = 0) : columns_(width), previous_(width, NAN) {}

  std::size_t width() const { return columns_.size(); }
  /// `value` is finite. Sequences may be interleaved.
  float narrow(double value, std::size_t column, std::size_t sequence = 0);
  /// Whether an offset would sharpen a column.
  bool should_centre() const;
  /// Takes those offsets, and forgets what it has seen.
  void centre();
  /// Gives the columns their offsets, and warns of those that are still blurred. Throws DataError for numbers
  /// beyond a float's range, and for a badly blurred series that `is_forecast`.
  void finish(Table& table, bool is_forecast, const std::string& file,
              std::vector<std::string>& warnings) const;

 private:
  struct Record {
    double offset = 0;
    double largest = 0;  ///< By magnitude.
    std::size_t changes = 0, blurred = 0;
    std::optional<double> first_blurred;
    std::size_t blurred_around_first = 0;  ///< With `first_blurred` as the offset.

    bool is_blurred() const { return blurred * 100 > changes; }
    bool should_centre() const { return is_blurred() && blurred_around_first * 2 < blurred; }
  };

  std::vector<Record> columns_;
  std::vector<double> previous_;  ///< [sequences, width]
};

/// The nearest float, or the largest one.
inline float to_float(double value) {
  constexpr double largest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -largest, largest));
}

}  // namespace trainer::internal
