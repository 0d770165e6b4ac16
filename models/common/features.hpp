#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <trainer/detail/preprocessing.hpp>
#include <trainer/gather.hpp>

#include "common/encoding.hpp"

namespace trainer::internal {

using detail::Features;
using detail::Preprocessing;

inline bool has_ids(Features kind) {
  return kind == Features::categories || kind == Features::future_categories;
}
inline bool is_future(Features kind) {
  return kind == Features::future_numbers || kind == Features::future_categories;
}

/// Encodes one sequence row by row. A gap is filled from the past, and where there is none yet, by the
/// training mean or by no category.
class RowEncoder {
 public:
  /// Of all columns, or only of those that are known in the `future`.
  explicit RowEncoder(const Preprocessing& preprocessing, bool future = false);

  void restart();
  /// Takes the next row, with the model's ids for categories.
  void advance(std::span<const double> row);
  /// That row's numbers, their changes, or its categories' ids.
  std::span<const float> operator[](Features features) const;

 private:
  Preprocessing preprocessing_;
  std::vector<std::int64_t> numeric_, categorical_;
  std::vector<float> standardised_, numbers_, changes_, ids_;
  bool started_ = false;
};

/// Consecutive rows of floats: a view of stored ones, or else its own copy.
class RowView {
 public:
  RowView(const float* stored, std::size_t width) : stored_(stored), width_(width) {}
  RowView(std::vector<float> own, std::size_t width) : own_(std::move(own)), width_(width) {}

  /// Steps before the first row repeat it.
  int lead = 0;
  const float* operator[](std::int64_t step) const {
    return (stored_ != nullptr ? stored_ : own_.data()) + std::max<std::int64_t>(step - lead, 0) * width_;
  }

 private:
  const float* stored_ = nullptr;
  std::vector<float> own_;
  std::size_t width_;
};

/// A table for each kind of feature, with a row for each of a file's. Copies share the tables. The rows of a
/// mapped file are encoded when they are needed, and all others at once.
class FeatureTables {
 public:
  FeatureTables(Preprocessing preprocessing, const SequenceData& data);

  /// For the kinds that don't come from the input columns. Unless they are `lazy`, it reads all rows now.
  void set(Features features, std::int64_t rows, int width, RowTable::Reader reader, bool lazy,
           std::vector<int> one_hot = {});
  /// Nothing if there is no such feature.
  std::optional<Gather::Source> source(Features features) const;
  /// These rows of a kind that has floats.
  RowView view(Features features, RowRange range) const;
  /// The field "input" for these sequences.
  Gather input(std::vector<RowSpan> spans) const;

 private:
  struct Entry {
    Gather::Source source;
    Tensor stored{};  ///< None if the rows come from the reader.
    RowTable::Reader reader{};
  };

  std::vector<Features> input_;
  std::map<Features, Entry> tables_;
};

/// Throws InvalidArgument for a value in a caller's rows that is beyond the range of floats, or no id of its
/// column's categories.
void check_rows(std::span<const double> values, std::span<const int> categories);

/// The steps of the longest span, and at least 1.
int longest(std::span<const RowSpan> spans);
/// The spans' lengths, or none if they are all full.
Tensor lengths_of(std::span<const RowSpan> spans);

}  // namespace trainer::internal
