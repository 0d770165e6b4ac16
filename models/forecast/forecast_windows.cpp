#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "forecast/forecast_windows.hpp"

namespace trainer::internal {

namespace {

Tensor filled_history(const SequenceData& data, bool starts_at_zero) {
  const std::size_t width = data.targets.width();
  const Tensor history({data.starts.back(), static_cast<std::int64_t>(width)}, data.targets.values);
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const std::size_t start = data.starts[sequence], end = data.starts[sequence + 1];
    for (std::size_t target = 0; target < width; ++target) {
      float last = NAN;  // until there is a past, the first value stands in
      for (std::size_t row = start; !starts_at_zero && row < end && std::isnan(last); ++row)
        last = data.targets.at(row, target);
      if (std::isnan(last)) last = 0;
      for (std::size_t row = start; row < end; ++row) {
        float& value = history.data()[row * width + target];
        last = value = std::isnan(value) ? last : value;
      }
    }
  }
  return history;
}

Tensor seasonal_changes(const SequenceData& data, const Tensor& history, std::size_t period) {
  const Tensor changes(history.shape());
  const std::size_t width = data.targets.width();
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    for (std::size_t i = (data.starts[sequence] + period) * width; i < data.starts[sequence + 1] * width; ++i)
      changes.data()[i] = history.data()[i] - history.data()[i - period * width];
  }
  return changes;
}

Tensor phases(const Timeline& timeline, const std::vector<double>& cycles, bool in_utc) {
  const Tensor all({std::ssize(timeline.times), 2 * std::ssize(cycles)});
  float* phase = all.data();
  for (std::size_t row = 0; row < timeline.times.size(); ++row) {
    for (const double cycle : cycles) {
      const double angle =
          2 * std::numbers::pi * std::fmod(in_utc ? timeline.times[row] : timeline.local(row), cycle) / cycle;
      *phase++ = static_cast<float>(std::sin(angle));
      *phase++ = static_cast<float>(std::cos(angle));
    }
  }
  return all;
}

/// Of a table with the columns `all`, those that are `chosen`.
template <Element T>
Tensor pick(const Tensor& table, const std::vector<std::int64_t>& all,
            const std::vector<std::int64_t>& chosen) {
  const std::int64_t rows = table.shape()[0];
  const Tensor picked({rows, std::ssize(chosen)}, dtype_of<T>);
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const auto from = std::ranges::find(all, chosen[i]) - all.begin();
    for (std::int64_t row = 0; row < rows; ++row)
      picked.data<T>()[row * chosen.size() + i] = table.data<T>()[row * all.size() + from];
  }
  return picked;
}

}  // namespace

Series::Series(SequenceData encoded, Preprocessing stated, bool first_release)
    : data(std::move(encoded)),
      preprocessing(std::move(stated)),
      follows_first_release(first_release),
      tables(preprocessing, data),
      history(filled_history(data, first_release)) {
  const detail::Windows& shape = preprocessing.windows;
  const RowRange all{0, data.starts.back()};
  data.inputs.values = {};
  for (std::size_t i = 0; i < data.targets.width(); ++i)
    preprocessing.targets.means[i] += data.targets.columns[i].offset;
  tables.set(Features::history, history);
  if (shape.period > 1)
    tables.set(Features::seasonal_changes, changes = seasonal_changes(data, history, shape.period));
  if (!shape.cycles.empty()) tables.set(Features::phases, phases(data.timeline, shape.cycles, first_release));
  if (tables.source(Features::numbers)) numbers = tables.rows(Features::numbers, all);

  // Row i of these tables is row i + horizon of the file.
  const std::int64_t skipped = std::min<std::int64_t>(shape.horizon, all.end);
  if (const auto chosen = preprocessing.columns_of(Features::future_numbers); !chosen.empty()) {
    ahead = pick<float>(numbers, preprocessing.columns_of(Features::numbers), chosen);
    tables.set(Features::future_numbers, ahead.slice(skipped, all.end - skipped));
  }
  if (const auto chosen = preprocessing.columns_of(Features::future_categories); !chosen.empty()) {
    const Tensor ids = pick<std::int32_t>(tables.rows(Features::categories, all),
                                          preprocessing.columns_of(Features::categories), chosen);
    std::vector<int> counts;
    counts.reserve(chosen.size());
    for (const std::int64_t column : chosen) counts.push_back(preprocessing.categories[column]);
    tables.set(Features::future_categories, ids.slice(skipped, all.end - skipped), counts);
  }
}

ForecastWindows::ForecastWindows(std::shared_ptr<const Series> series, std::vector<Origin> origins)
    : series_(std::move(series)),
      shape_(series_->preprocessing.windows),
      targets_(series_->data.targets.width()),
      origins_(std::move(origins)) {
  measure_targets();
  if (series_->numbers) numbers_ = measure(series_->numbers, shape_.window, shape_.scales_numbers);
  if (series_->ahead) ahead_ = measure(series_->ahead, shape_.window + shape_.horizon, shape_.scales_numbers);
}

std::vector<ForecastWindows::Origin> ForecastWindows::origins_in(const Series& series,
                                                                 std::span<const RowRange> rows) {
  const Table& targets = series.data.targets;
  const auto has_value = [&](std::size_t first, std::size_t end) {
    const auto values =
        std::span(targets.values).subspan(first * targets.width(), (end - first) * targets.width());
    return std::any_of(values.begin(), values.end(), [](float value) { return !std::isnan(value); });
  };
  const detail::Windows& shape = series.preprocessing.windows;
  const std::size_t horizon = shape.horizon;
  std::vector<Origin> origins;
  for (std::uint32_t sequence = 0; sequence < rows.size(); ++sequence) {
    const RowRange range = rows[sequence];
    std::size_t start = series.data.starts[sequence];
    while (start < range.end && !has_value(start, start + 1)) ++start;
    if (range.end <= start + horizon) continue;
    // A series too short for one full window gives what it has.
    const std::size_t earliest = std::min(start + shape.context(), range.end - horizon);
    for (std::size_t row = std::max(range.first, earliest); row + horizon <= range.end; ++row) {
      if (has_value(row, row + horizon)) origins.push_back({sequence, static_cast<std::uint32_t>(row)});
    }
  }
  return origins;
}

std::size_t ForecastWindows::row_at(Origin origin, int step) const {
  return std::max<std::int64_t>(std::int64_t{origin.row} - shape_.window + step,
                                series_->data.starts[origin.sequence]);
}

const float* ForecastWindows::repeated(std::size_t example, int step, int period) const {
  return series_->history.data() +
         row_at(origins_[example], shape_.window - period + step % period) * targets_;
}

void ForecastWindows::measure_targets() {
  const float *history = series_->history.data(), *changes = series_->changes.data();
  for (std::size_t example = 0; example < size(); ++example) {
    for (std::size_t target = 0; target < targets_; ++target) {
      // About the last value, a constant window has a variance of exactly 0.
      const double centre = series_->follows_first_release ? 0 : repeated(example, 0, 1)[target];
      double sum = 0, squares = 0, change = 0;
      for (int step = 0; step < shape_.window; ++step) {
        const std::size_t at = row_at(origins_[example], step) * targets_ + target;
        const double value = history[at] - centre;
        sum += value;
        squares += value * value;
        if (changes != nullptr) change += std::abs(changes[at]);
      }
      variances_.push_back(std::max(0.0, squares / shape_.window - std::pow(sum / shape_.window, 2)));
      if (changes != nullptr) mean_changes_.push_back(static_cast<float>(change / shape_.window));
    }
  }
}

ForecastWindows::Moments ForecastWindows::measure(const Tensor& table, int steps, bool scales) const {
  const std::size_t width = table.shape()[1];
  const float* values = table.data();
  const auto count = static_cast<float>(steps);
  Moments moments{std::vector<float>(size() * width),
                  std::vector<float>(size() * width, scales ? detail::least_variance : 1)};
  for (std::size_t example = 0; example < size(); ++example) {
    float *means = &moments.means[example * width], *deviations = &moments.deviations[example * width];
    for (int step = 0; step < steps; ++step) {
      const float* row = values + row_at(origins_[example], step) * width;
      for (std::size_t i = 0; i < width; ++i) means[i] += row[i] / count;
    }
    for (int step = 0; scales && step < steps; ++step) {
      const float* row = values + row_at(origins_[example], step) * width;
      for (std::size_t i = 0; i < width; ++i)
        deviations[i] += (row[i] - means[i]) * (row[i] - means[i]) / count;
    }
    for (std::size_t i = 0; i < width; ++i) deviations[i] = std::sqrt(deviations[i]);
  }
  return moments;
}

double ForecastWindows::usual_spread(std::size_t target) const {
  double sum = 0;
  for (std::size_t example = 0; example < size(); ++example) sum += variances_[example * targets_ + target];
  return sum > 1e-12 * size() ? std::sqrt(sum / size()) : 1;
}

float ForecastWindows::spread(std::size_t example, std::size_t target) const {
  const double own = shape_.own_spread, usual = shape_.spreads.empty() ? 0 : shape_.spreads[target];
  return static_cast<float>(
      std::sqrt(own * variances_[example * targets_ + target] + (1 - own) * usual * usual));
}

float ForecastWindows::unit(std::size_t example, std::size_t target) const {
  return shape_.period > 1 ? mean_changes_[example * targets_ + target] : spread(example, target);
}

void ForecastWindows::decode(std::size_t example, std::span<const float> output,
                             std::vector<double>& forecasts) const {
  const std::size_t levels = std::max<std::size_t>(shape_.quantiles.size(), 1), median = shape_.median();
  forecasts.resize(output.size());
  for (std::size_t target = 0; target < targets_; ++target) {
    const double scale = unit(example, target);
    for (int step = 0; step < shape_.horizon; ++step) {
      const std::size_t first = (step * targets_ + target) * levels;
      double* values = &forecasts[first];
      const double baseline = repeated(example, step, shape_.period)[target];
      for (std::size_t i = 0; i < levels; ++i) values[i] = baseline + scale * output[first + i];
      for (std::size_t i = median + 1; i < levels; ++i) values[i] = std::max(values[i], values[i - 1]);
      for (std::size_t i = median; i > 0; --i) values[i - 1] = std::min(values[i - 1], values[i]);
    }
  }
}

Gather::Source ForecastWindows::framed(Features features, Gather::Source source,
                                       std::span<const std::size_t> examples, Random* noise) const {
  if (!source.one_hot.empty() || features == Features::phases) return source;
  const std::size_t width = source.table.width();
  source.offsets = Tensor({std::ssize(examples), source.table.width()});
  source.divisors = Tensor(source.offsets.shape());
  float *offset = source.offsets.data(), *divisor = source.divisors.data();
  const Moments& moments = features == Features::numbers ? numbers_ : ahead_;
  for (const std::size_t example : examples) {
    for (std::size_t i = 0; i < width; ++i, ++offset, ++divisor) {
      if (features == Features::history) {
        *offset = repeated(example, 0, 1)[i];
        *divisor = std::max(spread(example, i), detail::least_spread);
      } else if (features == Features::seasonal_changes) {
        *divisor = std::max(unit(example, i), detail::least_spread);
      } else {
        // Training hides each other column's past half of the time; otherwise they serve to learn windows by
        // heart.
        const bool hidden = features == Features::numbers && noise != nullptr && noise->uniform() < 0.5;
        *offset = moments.means[example * width + i];
        *divisor = hidden ? INFINITY : moments.deviations[example * width + i];
        if (features == Features::future_numbers) *divisor /= detail::future_gain;
      }
    }
  }
  return source;
}

Tensor ForecastWindows::future(std::span<const std::size_t> examples) const {
  // After a nearly constant window, a jump would outweigh all else in the loss.
  const float most = series_->follows_first_release ? INFINITY : 100;
  const SequenceData& data = series_->data;
  const Tensor all({1, std::ssize(examples), shape_.horizon * static_cast<std::int64_t>(targets_)});
  float* values = all.data();
  for (const std::size_t example : examples) {
    const auto [sequence, row] = origins_[example];
    const int known =
        static_cast<int>(std::min<std::size_t>(shape_.horizon, data.starts[sequence + 1] - row));
    for (std::size_t target = 0; target < targets_; ++target) {
      const float scale = unit(example, target);
      for (int step = 0; step < shape_.horizon; ++step) {
        const float change = step < known ? data.targets.values[(row + step) * targets_ + target] -
                                                repeated(example, step, shape_.period)[target]
                                          : NAN;
        // No output can move a forecast whose unit is 0.
        values[step * targets_ + target] = scale > 0     ? std::clamp(change / scale, -most, most)
                                           : change == 0 ? 0
                                                         : NAN;
      }
    }
    values += shape_.horizon * targets_;
  }
  return all;
}

Batch ForecastWindows::gather(std::span<const std::size_t> examples, Random* noise) {
  std::map<Features, Gather::Source> sources;  // fields share them, and their noise
  Batch batch;
  for (const detail::Field& field : series_->preprocessing.fields) {
    const int steps = field.flat_steps > 0 ? field.flat_steps : shape_.window;
    Gather gather{.steps = steps, .repeats_first = true, .flattened = field.flat_steps > 0};
    for (const std::size_t example : examples) {
      const Origin origin = origins_[example];
      const auto count = static_cast<int>(origin.row - row_at(origin, shape_.window - steps));
      gather.spans.push_back({origin.row - count, count, steps - count});
    }
    for (const Features features : field.features) {
      const auto source = series_->tables.source(features);
      if (source && !sources.contains(features))
        sources.insert({features, framed(features, *source, examples, noise)});
      if (source) gather.sources.push_back(sources.at(features));
    }
    batch.set(field.name, {defer(std::move(gather))});
    if (batch.fields().size() == 1) batch.set("target", {future(examples)});
  }
  return batch;
}

}  // namespace trainer::internal
