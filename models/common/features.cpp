#include <algorithm>
#include <cfloat>
#include <cmath>
#include <memory>

#include <trainer/detail/concat.hpp>

#include "common/features.hpp"

namespace trainer::detail {

using internal::has_ids, internal::is_future;

std::vector<std::int64_t> Preprocessing::columns_of(Features features) const {
  std::vector<std::int64_t> chosen =
      is_future(features) ? windows.future : internal::indices(std::ssize(categories));
  std::erase_if(chosen, [&](std::int64_t column) { return (categories[column] > 0) != has_ids(features); });
  return chosen;
}

int Preprocessing::width(Features features) const {
  if (features == Features::phases) return 2 * static_cast<int>(windows.cycles.size());
  if (features == Features::history || features == Features::seasonal_changes)
    return static_cast<int>(targets.width());
  int sum = 0;
  for (const std::int64_t column : columns_of(features)) sum += std::max(categories[column], 1);
  return sum;
}

int Preprocessing::width(const Field& field) const {
  int sum = 0;
  for (const Features features : field.features) sum += width(features);
  return sum * std::max(field.flat_steps, 1);
}

}  // namespace trainer::detail

namespace trainer::internal {

namespace {

/// Writes the requested rows of one kind of feature.
void encode(RowEncoder encoder, Features features, const Table& inputs, std::span<const std::uint32_t> starts,
            const RowTable::Request& request) {
  std::vector<float> values(inputs.width());
  std::vector<double> widened(inputs.width());
  const auto is_whole = [&](std::int64_t row) {
    inputs.copy_rows(row, 1, values.data());
    return std::ranges::none_of(values, [](float value) { return std::isnan(value); });
  };
  // Gaps and changes reach back, as far as the last row without a gap.
  auto next_start = std::ranges::upper_bound(starts, request.first);
  std::int64_t row = request.first;
  for (bool whole = false; !whole && row > next_start[-1];) whole = is_whole(--row);
  for (; row < request.first + request.count; ++row) {
    for (; row == *next_start; ++next_start) encoder.restart();
    inputs.copy_rows(row, 1, values.data());
    std::ranges::copy(values, widened.begin());
    encoder.advance(widened);
    if (row < request.first) continue;
    if (has_ids(features)) {
      std::ranges::copy(encoder[features], request.row<std::int32_t>(row - request.first));
    } else {
      std::ranges::copy(encoder[features], request.row(row - request.first));
    }
  }
}

}  // namespace

RowEncoder::RowEncoder(const Preprocessing& preprocessing, bool future)
    : preprocessing_(preprocessing),
      numeric_(preprocessing.columns_of(future ? Features::future_numbers : Features::numbers)),
      categorical_(preprocessing.columns_of(future ? Features::future_categories : Features::categories)),
      numbers_(numeric_.size()),
      changes_(numeric_.size()) {
  restart();
}

void RowEncoder::restart() {
  standardised_.assign(numeric_.size(), 0);
  ids_.assign(categorical_.size(), Vocabulary::absent);
  started_ = false;
}

void RowEncoder::advance(std::span<const double> row) {
  const std::size_t size = numeric_.size();
  for (std::size_t i = 0; i < ids_.size(); ++i) {
    if (!std::isnan(row[categorical_[i]])) ids_[i] = static_cast<float>(row[categorical_[i]]);
  }
  for (std::size_t i = 0; i < size; ++i) {
    const double value = row[numeric_[i]];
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
  return has_ids(features) ? ids_ : features == Features::changes ? changes_ : numbers_;
}

FeatureTables::FeatureTables(Preprocessing preprocessing, const SequenceData& data) {
  if (preprocessing.fields.empty()) return;
  input_ = preprocessing.fields[0].features;
  const Table& inputs = data.inputs;
  for (std::size_t i = 0; i < inputs.width(); ++i) preprocessing.columns.means[i] -= inputs.columns[i].offset;
  using enum Features;
  for (const Features features : {numbers, categories, changes, future_numbers, future_categories}) {
    const std::vector<std::int64_t> columns = preprocessing.columns_of(features);
    if (columns.empty() || std::ranges::count(input_, features) == 0) continue;
    const RowEncoder encoder(preprocessing, is_future(features));
    std::vector<int> one_hot =
        transformed(columns, [&](std::int64_t i) { return preprocessing.categories[i]; });
    std::erase(one_hot, 0);
    RowTable::Reader reader = [&](const auto& request) {
      encode(encoder, features, inputs, data.starts, request);
    };
    if (inputs.mapped)  // the table outlives the data
      reader = [=, starts = data.starts](const auto& request) {
        encode(encoder, features, inputs, starts, request);
      };
    set(features, data.starts.back(), static_cast<int>(columns.size()), std::move(reader),
        inputs.mapped != nullptr, std::move(one_hot));
  }
}

void FeatureTables::set(Features features, std::int64_t rows, int width, RowTable::Reader reader, bool lazy,
                        std::vector<int> one_hot) {
  const DType dtype = one_hot.empty() ? DType::float32 : DType::int32;
  const Tensor stored = lazy ? Tensor() : Tensor({rows, width}, dtype);
  if (!lazy && rows > 0) reader({0, rows, stored.address(), width});
  const RowTable table = lazy ? RowTable(rows, width, dtype, reader) : RowTable(stored);
  tables_.insert({features, {{table, std::move(one_hot)}, stored, lazy ? std::move(reader) : nullptr}});
}

RowView FeatureTables::view(Features features, RowRange range) const {
  const Entry& entry = tables_.at(features);
  const int width = entry.source.table.width();
  if (!entry.reader) return {entry.stored.data() + range.first * width, static_cast<std::size_t>(width)};
  std::vector<float> rows(range.size() * width);
  entry.reader(
      {static_cast<std::int64_t>(range.first), static_cast<std::int64_t>(range.size()), rows.data(), width});
  return {std::move(rows), static_cast<std::size_t>(width)};
}

std::optional<Gather::Source> FeatureTables::source(Features features) const {
  const auto found = tables_.find(features);
  return found != tables_.end() ? std::optional(found->second.source) : std::nullopt;
}

Gather FeatureTables::input(std::vector<RowSpan> spans) const {
  Gather gather{.steps = longest(spans), .spans = std::move(spans)};
  for (const Features features : input_) {
    if (const auto found = source(features)) gather.sources.push_back(*found);
  }
  return gather;
}

void check_rows(std::span<const double> values, std::span<const int> categories) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = values[i], count = categories[i % categories.size()];
    if (std::isnan(value) ||
        (count > 0 ? value == std::floor(value) && value >= -1 && value < count : std::abs(value) <= FLT_MAX))
      continue;
    throw InvalidArgument(
        detail::concat("row ", i / categories.size(), ", column ", i % categories.size(), " holds ", value,
                       count > 0 ? ", which is no index of its categories"
                                 : ", which no float holds; give NaN where there is no value"));
  }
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
