#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <trainer/detail/json.hpp>
#include <trainer/detail/preprocessing.hpp>
#include <trainer/detail/vectors.hpp>
#include <trainer/prediction.hpp>
#include <trainer/sequence_data.hpp>

namespace trainer::internal {

/// A larger mapped file stays on the disk, and is encoded batch by batch.
inline constexpr std::size_t max_loaded_values = std::size_t{1} << 26;

/// Rows `first` up to `end` of a table.
struct RowRange {
  std::size_t first = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - first; }
};

inline float standardised(const detail::Scale& scale, std::size_t column, double value) {
  return static_cast<float>(
      std::clamp((value - scale.means[column]) / scale.deviations[column], -1e15, 1e15));
}

/// The nearest float, unless that is further off than a ten-thousandth of `unit`, as far from 0 it may be.
inline double narrowed(double value, double unit) {
  const auto single = static_cast<float>(value);
  return std::abs(single - value) <= 1e-4 * unit ? single : value;
}
inline double original(const detail::Scale& scale, std::size_t column, double value) {
  return narrowed(value * scale.deviations[column] + scale.means[column], scale.deviations[column]);
}

/// Each column's mean and standard deviation in the training part.
struct Scaler : detail::Scale {
  Scaler() = default;
  Scaler(const Table& table, std::span<const RowRange> training);
  explicit Scaler(const detail::Json& state);
  detail::Json state() const;

  /// Throws DataError if the table has another number of columns.
  void check(const Table& table, const std::string& file) const;
  /// Checks the table, and standardises it.
  void apply(Table& table, const std::string& file) const;
  /// Whether these are other columns than the ones that it was made for.
  bool differs_from(const Table& table) const;
};

/// The input columns as the training part had them: their roles, scales, categories and whitening.
class InputEncoder {
 public:
  InputEncoder() = default;
  InputEncoder(const SequenceData& data, std::span<const RowRange> training);
  explicit InputEncoder(const detail::Json& state);
  detail::Json state() const;

  /// The user's options, with what they leave open as it was in training.
  DataOptions options_for(DataOptions options) const;
  /// Checks the columns, gives their categories the model's ids, and returns warnings.
  std::vector<std::string> adopt(Table& inputs, const std::string& file) const;
  std::size_t width() const { return scaler_.width(); }
  std::vector<InputColumn> columns() const;
  /// With these features, if any, as the field "input".
  detail::Preprocessing preprocessing(std::vector<detail::Features> input = {}) const;

 private:
  void learn_whitening(const Table& inputs, std::span<const RowRange> training);

  DataOptions roles_;
  Scaler scaler_;
  std::vector<Vocabulary> categories_;  // by column; empty for numbers
  std::vector<float> whitening_;        // [numbers, numbers], or empty
};

}  // namespace trainer::internal
