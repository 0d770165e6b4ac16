#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <trainer/sequence_data.hpp>

#include "arrays/npy.hpp"
#include "text/numbers.hpp"

namespace trainer::internal {

/// An array, or some columns of its last axis, with NaN for what is infinite or named as missing.
class ArrayView {
 public:
  ArrayView() = default;
  ArrayView(NumpyArray array, const DataOptions& options);

  /// These columns of a whole array, in rising order. An array of one axis counts as one column.
  ArrayView columns(std::vector<std::size_t> picked) const;

  const NumpyArray& array() const { return array_; }
  const std::vector<std::size_t>& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  /// By the index within the view, in row-major order.
  void read(std::size_t first, std::size_t count, double* numbers) const;
  double number(std::size_t index) const;
  std::string text(std::size_t index) const { return array_.text(index_in_array(index)); }

 private:
  std::size_t index_in_array(std::size_t index) const;

  NumpyArray array_;
  MissingValues missing_;
  std::vector<std::size_t> shape_;
  std::size_t size_ = 0;
  std::vector<std::size_t> picked_;  ///< Empty for all.
};

/// A view as the values of a Table: without its padding, and as floats relative to the columns' offsets.
class ArrayValues final : public detail::MappedValues {
 public:
  ArrayValues(ArrayView view, std::size_t width) : view_(std::move(view)), width_(width) {}

  std::size_t size() const override { return starts_.empty() ? view_.size() : starts_.back() * width_; }
  void read(std::size_t first, std::size_t count, float* values) const override;

  /// Keeps only the first rows of each sequence, so that they begin at `starts`.
  void drop_padding(std::vector<std::uint32_t> padded_starts, std::vector<std::uint32_t> starts) {
    padded_starts_ = std::move(padded_starts);
    starts_ = std::move(starts);
  }
  /// Goes over numbers that floats may blur, and gives the table and itself their offsets. See Narrowing.
  void centre(Table& table, bool is_forecast, const std::string& file, std::vector<std::string>& warnings);
  /// Unless the array is mapped, moves the values into the table. With `is_last_use`, they take the array's
  /// place in memory.
  void unpack(Table& table, bool is_last_use) const;

 private:
  /// Shows `visit` the numbers in runs, each with its first index.
  void for_each_run(std::size_t first, std::size_t count, const auto& visit) const;

  ArrayView view_;
  std::size_t width_;
  std::vector<std::uint32_t> padded_starts_, starts_;  ///< Empty without padding.
  std::vector<double> offsets_;                        ///< Empty if all are 0.
};

}  // namespace trainer::internal
