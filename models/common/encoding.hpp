#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <trainer/detail/json.hpp>
#include <trainer/sequence_data.hpp>
#include <trainer/tensor.hpp>

namespace trainer::internal {

/// Rows `first` up to `end` of a table.
struct RowRange {
  std::size_t first = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - first; }
};

/// Each column's mean and standard deviation in the training part.
struct Scaler {
  std::vector<std::string> names;
  std::vector<double> means;
  std::vector<double> deviations;  ///< 1 for a constant column.

  Scaler() = default;
  Scaler(const Table& table, std::span<const RowRange> training);
  explicit Scaler(const detail::Json& state);
  detail::Json state() const;

  std::size_t width() const { return names.size(); }
  /// Standardises the columns of numbers. Throws DataError if the table has another number of columns.
  void apply(Table& table, const std::string& file) const;
  float original(std::size_t column, double value) const {
    return static_cast<float>(value * deviations[column] + means[column]);
  }
};

/// Turns a file's input columns into a model's features, as the training part had them: numbers are
/// standardised and perhaps whitened, categories become one-hot, and gaps are filled from the past.
class InputEncoder {
 public:
  InputEncoder() = default;
  InputEncoder(const SequenceData& data, std::span<const RowRange> training);
  explicit InputEncoder(const detail::Json& state);
  detail::Json state() const;

  /// The user's options, with what they leave open as it was in training.
  DataOptions options_for(DataOptions options) const;
  /// Prepares data.inputs for write(), in place, and returns warnings.
  std::vector<std::string> apply(SequenceData& data, const std::string& file) const;

  int features() const { return features_; }
  /// The features that are numbers come first.
  int numbers() const { return static_cast<int>(numeric_.size()); }
  /// Writes a row's features over zeros.
  void write(const Table& inputs, std::size_t row, float* features) const;
  /// [rows, features]
  Tensor tensor(const Table& inputs, RowRange rows) const;

 private:
  void index_columns();
  void learn_whitening(const Table& inputs, std::span<const RowRange> training);
  void whiten(Table& inputs) const;

  DataOptions roles_;
  Scaler scaler_;
  std::vector<Vocabulary> categories_;  // by column; empty for numbers
  std::vector<float> whitening_;        // [numbers, numbers], or empty
  std::vector<std::size_t> numeric_;
  int features_ = 0;
};

}  // namespace trainer::internal
