#include <algorithm>
#include <cmath>
#include <numbers>

#include "forecast/forecast_windows.hpp"

namespace trainer::internal {

Series::Series(SequenceData encoded, Preprocessing stated)
    : data(std::move(encoded)),
      preprocessing(std::move(stated)),
      tables(preprocessing, data),
      history({data.starts.back(), std::ssize(data.targets.columns)}, data.targets.values) {
  const std::size_t width = data.targets.width();
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    for (std::size_t target = 0; target < width; ++target) {
      float last = 0;  // the training mean, until there is a past
      for (std::size_t row = data.starts[sequence]; row < data.starts[sequence + 1]; ++row) {
        float& value = history.data()[row * width + target];
        last = value = std::isnan(value) ? last : value;
      }
    }
  }
  tables.set(Features::history, history);
  if (tables.source(Features::numbers)) numbers = tables.rows(Features::numbers, {0, data.starts.back()});
  if (preprocessing.windows.seasons.empty()) return;
  const Tensor phases({data.starts.back(), preprocessing.width(Features::phases)});
  float* phase = phases.data();
  for (const double time : data.timeline.times) {
    for (const double season : preprocessing.windows.seasons) {
      const double angle = 2 * std::numbers::pi * std::fmod(time, season) / season;
      *phase++ = static_cast<float>(std::sin(angle));
      *phase++ = static_cast<float>(std::cos(angle));
    }
  }
  tables.set(Features::phases, phases);
}

ForecastWindows::ForecastWindows(std::shared_ptr<const Series> series, std::vector<Origin> origins)
    : series_(std::move(series)), origins_(std::move(origins)) {
  const int window = series_->preprocessing.windows.window;
  const std::size_t targets = series_->data.targets.width(),
                    numbers = series_->preprocessing.width(Features::numbers);
  const float *history = series_->history.data(), *others = series_->numbers.data();
  means_.resize(size() * numbers);
  for (std::size_t example = 0; example < size(); ++example) {
    std::vector<double> sums(targets), squares(targets);
    for (int step = 0; step < window; ++step) {
      const std::size_t row = row_at(origins_[example], step);
      for (std::size_t i = 0; i < numbers; ++i)
        means_[example * numbers + i] += others[row * numbers + i] / window;
      for (std::size_t i = 0; i < targets; ++i) {
        sums[i] += history[row * targets + i];
        squares[i] += std::pow(history[row * targets + i], 2);
      }
    }
    for (std::size_t i = 0; i < targets; ++i)
      variances_.push_back(std::max(0.0, squares[i] / window - std::pow(sums[i] / window, 2)));
  }
}

std::vector<ForecastWindows::Origin> ForecastWindows::origins_in(const Series& series,
                                                                 std::span<const RowRange> rows) {
  const Table& targets = series.data.targets;
  const auto has_value = [&](std::size_t first, std::size_t end) {
    const auto values =
        std::span(targets.values).subspan(first * targets.width(), (end - first) * targets.width());
    return std::any_of(values.begin(), values.end(), [](float value) { return !std::isnan(value); });
  };
  const std::size_t horizon = series.preprocessing.windows.horizon;
  std::vector<Origin> origins;
  for (std::uint32_t sequence = 0; sequence < rows.size(); ++sequence) {
    const RowRange range = rows[sequence];
    std::size_t start = series.data.starts[sequence];
    while (start < range.end && !has_value(start, start + 1)) ++start;
    if (range.end <= start + horizon) continue;
    // A series too short for one full window gives what it has.
    const std::size_t earliest = std::min(start + series.preprocessing.windows.window, range.end - horizon);
    for (std::size_t row = std::max(range.first, earliest); row + horizon <= range.end; ++row) {
      if (has_value(row, row + horizon)) origins.push_back({sequence, static_cast<std::uint32_t>(row)});
    }
  }
  return origins;
}

std::size_t ForecastWindows::row_at(Origin origin, int step) const {
  return std::max<std::int64_t>(std::int64_t{origin.row} - series_->preprocessing.windows.window + step,
                                series_->data.starts[origin.sequence]);
}

double ForecastWindows::usual_spread(std::size_t target) const {
  double sum = 0;
  for (std::size_t example = 0; example < size(); ++example)
    sum += variances_[example * series_->data.targets.width() + target];
  return sum > 1e-12 * size() ? std::sqrt(sum / size()) : 1;
}

ForecastWindows::Frame ForecastWindows::frame(std::size_t example, std::size_t target) const {
  const double own = series_->preprocessing.windows.own_spread;
  const double usual = series_->preprocessing.windows.spreads[target];
  return {series_->history.data()[(origins_[example].row - 1) * series_->data.targets.width() + target],
          static_cast<float>(std::sqrt(own * variances_[example * series_->data.targets.width() + target] +
                                       (1 - own) * usual * usual))};
}

Batch ForecastWindows::gather(std::span<const std::size_t> examples, Random* noise) {
  const SequenceData& data = series_->data;
  const Preprocessing& stated = series_->preprocessing;
  const int window = stated.windows.window, horizon = stated.windows.horizon;
  const std::int64_t batch = std::ssize(examples), targets = stated.width(Features::history),
                     numbers = stated.width(Features::numbers);
  const Tensor levels({batch, targets}), spreads({batch, targets}), means({batch, numbers}),
      divisors({batch, numbers});
  const Tensor future({1, batch, horizon * targets});
  std::vector<RowSpan> spans;
  for (std::int64_t b = 0; b < batch; ++b) {
    const Origin origin = origins_[examples[b]];
    const auto count = static_cast<int>(origin.row - row_at(origin, 0));
    spans.push_back({origin.row - count, count, window - count});
    for (std::int64_t target = 0; target < targets; ++target) {
      const auto [level, spread] = frame(examples[b], target);
      levels.data()[b * targets + target] = level;
      spreads.data()[b * targets + target] = spread;
      for (int step = 0; step < horizon; ++step) {
        const bool is_known = origin.row + step < data.starts[origin.sequence + 1];
        future.data()[(b * horizon + step) * targets + target] =
            is_known ? (data.targets.at(origin.row + step, target) - level) / spread : NAN;
      }
    }
    // Training hides each other column half of the time; otherwise they serve to learn windows by heart.
    for (std::int64_t i = 0; i < numbers; ++i) {
      means.data()[b * numbers + i] = means_[examples[b] * numbers + i];
      divisors.data()[b * numbers + i] = noise != nullptr && noise->uniform() < 0.5 ? INFINITY : 1;
    }
  }
  const auto values_of = [&](const detail::Field& field) {
    Gather gather{.steps = window, .spans = spans, .repeats_first = true, .flattened = field.flat};
    for (const Features features : field.features) {
      auto source = series_->tables.source(features);
      if (!source) continue;
      if (features == Features::history) source = {source->table, {}, levels, spreads};
      if (features == Features::numbers) source = {source->table, {}, means, divisors};
      gather.sources.push_back(*source);
    }
    return defer(std::move(gather));
  };
  return Batch({values_of(stated.fields[0])}, {future}).set("past", {values_of(stated.fields[1])});
}

}  // namespace trainer::internal
