#include <algorithm>
#include <cmath>
#include <numbers>

#include "forecast/forecast_windows.hpp"

namespace trainer::internal {

Series::Series(SequenceData encoded, InputEncoder encoder, ForecastShape shape)
    : data(std::move(encoded)),
      encoder(std::move(encoder)),
      shape(std::move(shape)),
      history(data.targets.values) {
  const std::size_t width = data.targets.width();
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    for (std::size_t target = 0; target < width; ++target) {
      float last = 0;  // the training mean, until there is a past
      for (std::size_t row = data.starts[sequence]; row < data.starts[sequence + 1]; ++row) {
        float& value = history[row * width + target];
        last = value = std::isnan(value) ? last : value;
      }
    }
  }
  for (const double time : data.timeline.times) {
    for (const double season : this->shape.seasons) {
      const double angle = 2 * std::numbers::pi * std::fmod(time, season) / season;
      phases.insert(phases.end(), {static_cast<float>(std::sin(angle)), static_cast<float>(std::cos(angle))});
    }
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
  const std::size_t horizon = series.shape.horizon;
  std::vector<Origin> origins;
  for (std::uint32_t sequence = 0; sequence < rows.size(); ++sequence) {
    const RowRange range = rows[sequence];
    std::size_t start = series.data.starts[sequence];
    while (start < range.end && !has_value(start, start + 1)) ++start;
    if (range.end <= start + horizon) continue;
    // A series too short for one full window gives what it has.
    const std::size_t earliest = std::min(start + series.shape.window, range.end - horizon);
    for (std::size_t row = std::max(range.first, earliest); row + horizon <= range.end; ++row) {
      if (has_value(row, row + horizon)) origins.push_back({sequence, static_cast<std::uint32_t>(row)});
    }
  }
  return origins;
}

std::size_t ForecastWindows::row_at(Origin origin, int step) const {
  return std::max<std::int64_t>(std::int64_t{origin.row} - series_->shape.window + step,
                                series_->data.starts[origin.sequence]);
}

double ForecastWindows::variance(std::size_t example, std::size_t target) const {
  const std::size_t width = series_->data.targets.width();
  const Origin origin = origins_[example];
  double sum = 0, squares = 0;
  for (int step = 0; step < series_->shape.window; ++step) {
    const double value = series_->history[row_at(origin, step) * width + target];
    sum += value;
    squares += value * value;
  }
  return std::max(0.0, squares / series_->shape.window - std::pow(sum / series_->shape.window, 2));
}

double ForecastWindows::usual_spread(std::size_t target) const {
  double sum = 0;
  for (std::size_t example = 0; example < size(); ++example) sum += variance(example, target);
  return sum > 1e-12 * size() ? std::sqrt(sum / size()) : 1;
}

ForecastWindows::Frame ForecastWindows::frame(std::size_t example, std::size_t target) const {
  const double own = series_->shape.own_spread;
  const double usual = series_->shape.spreads[target];
  return {series_->history[(origins_[example].row - 1) * series_->data.targets.width() + target],
          static_cast<float>(std::sqrt(own * variance(example, target) + (1 - own) * usual * usual))};
}

Batch ForecastWindows::gather(std::span<const std::size_t> examples, Random* noise) {
  const auto& [data, encoder, shape, history, phases] = *series_;
  const auto targets = static_cast<std::int64_t>(data.targets.width());
  const std::int64_t batch = std::ssize(examples), seasonal = 2 * std::ssize(shape.seasons);
  const std::int64_t features = targets + encoder.features() + seasonal;
  const Tensor input({shape.window, batch, features});
  const Tensor past({1, batch, shape.window * targets});
  const Tensor future({1, batch, shape.horizon * targets});

  for (std::int64_t b = 0; b < batch; ++b) {
    const Origin origin = origins_[examples[b]];
    const auto step_at = [&, values = input.data()](int step) {
      return values + (step * batch + b) * features;
    };
    for (std::int64_t target = 0; target < targets; ++target) {
      const auto [level, spread] = frame(examples[b], target);
      for (int step = 0; step < shape.window; ++step) {
        const float value = (history[row_at(origin, step) * targets + target] - level) / spread;
        step_at(step)[target] = value;
        past.data()[(b * shape.window + step) * targets + target] = value;
      }
      for (int step = 0; step < shape.horizon; ++step) {
        const bool is_known = origin.row + step < data.starts[origin.sequence + 1];
        future.data()[(b * shape.horizon + step) * targets + target] =
            is_known ? (data.targets.at(origin.row + step, target) - level) / spread : NAN;
      }
    }
    for (int step = 0; step < shape.window; ++step) {
      const std::size_t row = row_at(origin, step);
      encoder.write(data.inputs, row, step_at(step) + targets);
      std::copy_n(phases.begin() + row * seasonal, seasonal, step_at(step) + features - seasonal);
    }
    // Training hides each of the other columns half of the time; otherwise they serve to learn windows by
    // heart.
    for (std::int64_t i = targets; i < targets + encoder.numbers(); ++i) {
      float mean = 0;
      for (int step = 0; step < shape.window; ++step) mean += step_at(step)[i] / shape.window;
      const float gain = noise != nullptr && noise->uniform() < 0.5 ? 0 : 1;
      for (int step = 0; step < shape.window; ++step) step_at(step)[i] = (step_at(step)[i] - mean) * gain;
    }
  }
  return Batch({input}, {future}).set("past", {past});
}

}  // namespace trainer::internal
