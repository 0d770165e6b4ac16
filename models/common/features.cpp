#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/features.hpp"

namespace trainer::detail {

std::vector<std::int64_t> Preprocessing::columns_of(Features features) const {
  std::vector<std::int64_t> chosen;
  for (std::int64_t column = 0; column < std::ssize(categories); ++column) {
    if ((categories[column] > 0) == (features == Features::categories)) chosen.push_back(column);
  }
  return chosen;
}

int Preprocessing::width(Features features) const {
  if (features == Features::categories) return std::accumulate(categories.begin(), categories.end(), 0);
  if (features == Features::phases) return 2 * static_cast<int>(windows.seasons.size());
  return static_cast<int>(features == Features::history ? targets.width() : columns_of(features).size());
}

int Preprocessing::width(const Field& field) const {
  int sum = 0;
  for (const Features features : field.features) sum += width(features);
  return field.flat ? sum * windows.window : sum;
}

}  // namespace trainer::detail

namespace trainer::internal {

RowEncoder::RowEncoder(const Preprocessing& preprocessing)
    : preprocessing_(preprocessing),
      numeric_(preprocessing.columns_of(Features::numbers)),
      categorical_(preprocessing.columns_of(Features::categories)),
      numbers_(numeric_.size()),
      changes_(numeric_.size()) {
  restart();
}

void RowEncoder::restart() {
  standardised_.assign(numeric_.size(), 0);
  ids_.assign(categorical_.size(), Vocabulary::absent);
  started_ = false;
}

void RowEncoder::advance(std::span<const float> row) {
  const std::size_t size = numeric_.size();
  for (std::size_t i = 0; i < ids_.size(); ++i) {
    if (!std::isnan(row[categorical_[i]])) ids_[i] = row[categorical_[i]];
  }
  for (std::size_t i = 0; i < size; ++i) {
    const float value = row[numeric_[i]];
    if (!std::isnan(value)) standardised_[i] = standardised(preprocessing_.columns, numeric_[i], value);
  }
  const std::vector<float>& whitening = preprocessing_.whitening;
  for (std::size_t i = 0; i < size; ++i) {
    double sum = whitening.empty() ? standardised_[i] : 0;
    for (std::size_t j = 0; j < size && !whitening.empty(); ++j)
      sum += whitening[i * size + j] * double{standardised_[j]};
    const auto number = static_cast<float>(sum);
    changes_[i] = started_ ? static_cast<float>((number - numbers_[i]) / preprocessing_.usual_change) : 0;
    numbers_[i] = number;
  }
  started_ = true;
}

std::span<const float> RowEncoder::operator[](Features features) const {
  return features == Features::categories ? ids_ : features == Features::changes ? changes_ : numbers_;
}

FeatureTables::FeatureTables(const Preprocessing& preprocessing, const SequenceData& data)
    : categories_(preprocessing.categories) {
  if (preprocessing.fields.empty()) return;
  input_ = preprocessing.fields[0].features;
  std::erase(categories_, 0);
  RowEncoder encoder(preprocessing);
  const Table& inputs = data.inputs;
  for (const Features features : {Features::numbers, Features::categories, Features::changes}) {
    const auto width = std::ssize(encoder[features]);
    if (width == 0 || std::ranges::count(input_, features) == 0) continue;
    const bool ids = features == Features::categories;
    const Tensor rows({static_cast<std::int64_t>(inputs.rows()), width}, ids ? DType::int32 : DType::float32);
    for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
      encoder.restart();
      for (std::size_t row = data.starts[sequence]; row < data.starts[sequence + 1]; ++row) {
        encoder.advance(std::span(inputs.values).subspan(row * inputs.width(), inputs.width()));
        if (ids) std::ranges::copy(encoder[features], rows.data<std::int32_t>() + row * width);
        if (!ids) std::ranges::copy(encoder[features], rows.data() + row * width);
      }
    }
    set(features, rows);
  }
}

std::optional<Gather::Source> FeatureTables::source(Features features) const {
  const auto found = tables_.find(features);
  if (found == tables_.end()) return std::nullopt;
  return Gather::Source{found->second, features == Features::categories ? categories_ : std::vector<int>()};
}

Tensor FeatureTables::rows(Features features, RowRange range) const {
  const RowSpan span{static_cast<std::int64_t>(range.first), static_cast<std::int32_t>(range.size())};
  return materialize(defer({.sources = {{tables_.at(features)}}, .steps = span.count, .spans = {span}}));
}

Gather FeatureTables::input(std::vector<RowSpan> spans) const {
  Gather gather{.steps = longest(spans), .spans = std::move(spans)};
  for (const Features features : input_) {
    if (const auto found = source(features)) gather.sources.push_back(*found);
  }
  return gather;
}

int longest(std::span<const RowSpan> spans) {
  int steps = 1;
  for (const RowSpan& span : spans) steps = std::max(steps, span.count);
  return steps;
}

Tensor lengths_of(std::span<const RowSpan> spans) {
  const Tensor lengths({std::ssize(spans)}, DType::int32);
  std::ranges::transform(spans, lengths.data<std::int32_t>(), &RowSpan::count);
  return std::ranges::min(lengths.values<std::int32_t>()) < longest(spans) ? lengths : Tensor();
}

}  // namespace trainer::internal
