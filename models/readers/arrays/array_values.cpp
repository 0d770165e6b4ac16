#include "arrays/array_values.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "narrowing.hpp"

namespace trainer::internal {

ArrayView::ArrayView(NumpyArray array, const DataOptions& options)
    : array_(std::move(array)), missing_(options.missing), shape_(array_.shape()), size_(array_.size()) {}

ArrayView ArrayView::columns(std::vector<std::size_t> picked) const {
  ArrayView view = *this;
  if (shape_.size() == 1) view.shape_.push_back(1);
  const std::size_t width = std::exchange(view.shape_.back(), picked.size());
  view.size_ = size_ / width * picked.size();
  if (picked.size() < width) view.picked_ = std::move(picked);
  return view;
}

std::size_t ArrayView::index_in_array(std::size_t index) const {
  if (picked_.empty()) return index;
  return index / picked_.size() * array_.shape().back() + picked_[index % picked_.size()];
}

void ArrayView::read(std::size_t first, std::size_t count, double* numbers) const {
  for (std::size_t done = 0, run = count; done < count; done += run) {
    if (!picked_.empty()) {
      const std::size_t column = (first + done) % picked_.size();
      const std::size_t longest = std::min(count - done, picked_.size() - column);
      for (run = 1; run < longest && picked_[column + run] == picked_[column] + run;) ++run;
    }
    array_.read(index_in_array(first + done), run, numbers + done);
  }
  for (std::size_t i = 0; i < count; ++i) numbers[i] = std::isinf(numbers[i]) ? NAN : numbers[i];
  for (std::size_t i = 0; i < count && missing_.has_numbers(); ++i) {
    if (missing_.matches(numbers[i], array_.fits_floats())) numbers[i] = NAN;
  }
}

double ArrayView::number(std::size_t index) const {
  double value = 0;
  read(index, 1, &value);
  return value;
}

void ArrayValues::for_each_run(std::size_t first, std::size_t count, const auto& visit) const {
  constexpr std::size_t longest_run = 512;
  double numbers[longest_run];
  for (const std::size_t end = first + count; first < end;) {
    std::size_t from = first, run = std::min(end - first, longest_run);
    if (!starts_.empty()) {
      const std::size_t sequence =
          std::upper_bound(starts_.begin(), starts_.end(), first / width_) - starts_.begin() - 1;
      from = first + (padded_starts_[sequence] - starts_[sequence]) * width_;
      run = std::min(run, starts_[sequence + 1] * width_ - first);
    }
    view_.read(from, run, numbers);
    visit(first, run, numbers);
    first += run;
  }
}

void ArrayValues::read(std::size_t first, std::size_t count, float* values) const {
  for_each_run(first, count, [&](std::size_t index, std::size_t run, double* numbers) {
    for (std::size_t i = 0; i < run && !offsets_.empty(); ++i) numbers[i] -= offsets_[(index + i) % width_];
    values = std::transform(numbers, numbers + run, values, [](double number) { return to_float(number); });
  });
}

void ArrayValues::centre(Table& table, bool is_forecast, const std::string& file,
                         std::vector<std::string>& warnings) {
  if (view_.array().fits_floats()) return;
  Narrowing narrowing(width_);
  const auto survey = [&] {
    std::size_t column = 0;
    for_each_run(0, size(), [&](std::size_t /*index*/, std::size_t run, const double* numbers) {
      for (std::size_t i = 0; i < run; ++i) {
        if (!std::isnan(numbers[i])) narrowing.narrow(numbers[i], column);
        if (++column == width_) column = 0;
      }
    });
  };
  survey();
  const bool centres = narrowing.should_centre();
  if (centres) {
    narrowing.centre();
    survey();
  }
  narrowing.finish(table, is_forecast, file, warnings);
  for (std::size_t i = 0; centres && i < width_; ++i) offsets_.push_back(table.columns[i].offset);
}

void ArrayValues::unpack(Table& table, bool is_last_use) const {
  if (view_.array().is_mapped()) return;
  std::vector<float>* memory = is_last_use ? view_.array().reusable_memory() : nullptr;
  if (memory == nullptr) {
    table.load();
    return;
  }
  read(0, size(), memory->data());
  memory->resize(size());
  if (memory->size() * 2 <= memory->capacity()) memory->shrink_to_fit();
  table.values = std::move(*memory);
  table.mapped.reset();
}

}  // namespace trainer::internal
