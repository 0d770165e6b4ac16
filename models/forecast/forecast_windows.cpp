#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <utility>

#include "forecast/forecast_windows.hpp"

namespace trainer::internal {

namespace {

using Origin = ForecastWindows::Origin;

/// The rows `before` an origin, and so many `after` it. A series too short for that repeats its first row.
RowView rows_around(const Series& series, Features features, Origin origin, int before, int after = 0) {
  const auto known = std::min<std::uint32_t>(before, origin.row - series.data.starts[origin.sequence]);
  RowView rows = series.tables.view(features, {origin.row - known, std::size_t{origin.row} + after});
  rows.lead = before - static_cast<int>(known);
  return rows;
}

double variance(const Series& series, const RowView& window, std::size_t target) {
  const int steps = series.preprocessing.windows.window;
  // About the last value, a constant window has a variance of exactly 0.
  const double centre = series.follows_first_release ? 0 : window[steps - 1][target];
  double sum = 0, squares = 0;
  for (int step = 0; step < steps; ++step) {
    const double value = window[step][target] - centre;
    sum += value;
    squares += value * value;
  }
  return std::max(0.0, squares / steps - std::pow(sum / steps, 2));
}

}  // namespace

ForecastWindows::ForecastWindows(std::shared_ptr<const Series> series, std::vector<Origin> origins)
    : series_(std::move(series)),
      shape_(series_->preprocessing.windows),
      targets_(series_->data.targets.width()),
      numbers_(series_->preprocessing.width(Features::numbers)),
      frame_size_(targets_ + numbers_ + series_->preprocessing.width(Features::future_numbers)),
      origins_(std::move(origins)),
      frames_(frame_size_ * (series_->is_mapped() ? 1 : origins_.size())) {
  for (std::size_t i = 0; !series_->is_mapped() && i < origins_.size(); ++i)
    measure(origins_[i], &frames_[i * frame_size_]);
}

std::vector<ForecastWindows::Origin> ForecastWindows::origins_in(const Series& series,
                                                                 std::span<const RowRange> rows) {
  const Table& targets = series.data.targets;
  const auto has_value = [&](std::size_t first, std::size_t end) {
    for (std::size_t row = first; row < end; ++row) {
      for (std::size_t target = 0; target < targets.width(); ++target) {
        if (!std::isnan(targets.at(row, target))) return true;
      }
    }
    return false;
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

std::vector<double> ForecastWindows::usual_spreads(const Series& series, std::span<const Origin> origins) {
  std::vector<double> spreads(series.data.targets.width());
  for (const Origin origin : origins) {
    const RowView window =
        rows_around(series, Features::history, origin, series.preprocessing.windows.window);
    for (std::size_t target = 0; target < spreads.size(); ++target)
      spreads[target] += variance(series, window, target);
  }
  const auto count = static_cast<double>(origins.size());
  for (double& sum : spreads) sum = sum > 1e-12 * count ? std::sqrt(sum / count) : 1;
  return spreads;
}

RowView ForecastWindows::past(std::size_t example, int rows) const {
  return rows_around(*series_, Features::history, origins_[example], rows);
}

RowRange ForecastWindows::horizon_rows(std::size_t example) const {
  const auto [sequence, row] = origins_[example];
  return {row, std::min<std::size_t>(std::size_t{row} + shape_.horizon, series_->data.starts[sequence + 1])};
}

const ForecastWindows::Scale* ForecastWindows::frame(std::size_t example) const {
  if (!series_->is_mapped()) return &frames_[example * frame_size_];
  if (framed_example_ != example) measure(origins_[example], frames_.data());
  framed_example_ = example;
  return frames_.data();
}

void ForecastWindows::measure(Origin origin, Scale* frame) const {
  const int window = shape_.window;
  const RowView history = rows_around(*series_, Features::history, origin, window);
  for (std::size_t i = 0; i < targets_; ++i) {
    const double own = shape_.own_spread, usual = shape_.spreads.empty() ? 0 : shape_.spreads[i];
    const auto spread =
        static_cast<float>(std::sqrt(own * variance(*series_, history, i) + (1 - own) * usual * usual));
    frame[i] = {history[window - 1][i], spread, spread};
  }
  if (shape_.period > 1) {
    const RowView changes = rows_around(*series_, Features::seasonal_changes, origin, window);
    for (std::size_t i = 0; i < targets_; ++i) {
      double sum = 0;
      for (int step = 0; step < window; ++step) sum += std::abs(changes[step][i]);
      frame[i].unit = static_cast<float>(sum / window);
    }
  }

  const auto measure_numbers = [&](Features features, int ahead, std::span<Scale> scales) {
    if (scales.empty()) return;
    const RowView rows = rows_around(*series_, features, origin, window, ahead);
    const auto count = static_cast<float>(window + ahead);
    std::ranges::fill(scales, Scale{.divisor = shape_.scales_numbers ? detail::least_variance : 1});
    for (int step = 0; step < window + ahead; ++step) {
      const float* value = rows[step];
      for (Scale& scale : scales) scale.offset += *value++ / count;
    }
    for (int step = 0; shape_.scales_numbers && step < window + ahead; ++step) {
      const float* value = rows[step];
      for (Scale& scale : scales) {
        const float deviation = *value++ - scale.offset;
        scale.divisor += deviation * deviation / count;
      }
    }
    for (Scale& scale : scales) scale.divisor = std::sqrt(scale.divisor);
  };
  measure_numbers(Features::numbers, 0, {frame + targets_, numbers_});
  measure_numbers(Features::future_numbers, shape_.horizon,
                  {frame + targets_ + numbers_, frame + frame_size_});
}

void ForecastWindows::decode(std::size_t example, std::span<const float> output,
                             std::vector<double>& forecasts) const {
  const std::size_t levels = std::max<std::size_t>(shape_.quantiles.size(), 1), median = shape_.median();
  forecasts.resize(output.size());
  const RowView season = past(example, shape_.period);
  for (std::size_t target = 0; target < targets_; ++target) {
    const double scale = unit(example, target);
    for (int step = 0; step < shape_.horizon; ++step) {
      const std::size_t first = (step * targets_ + target) * levels;
      double* values = &forecasts[first];
      const double baseline = season[step % shape_.period][target];
      for (std::size_t i = 0; i < levels; ++i) values[i] = baseline + scale * output[first + i];
      for (std::size_t i = median + 1; i < levels; ++i) values[i] = std::max(values[i], values[i - 1]);
      for (std::size_t i = median; i > 0; --i) values[i - 1] = std::min(values[i - 1], values[i]);
    }
  }
}

Gather::Source ForecastWindows::framed(Features features, Gather::Source source,
                                       std::span<const Scale> frames, Random* noise) const {
  using enum Features;
  if (is_future(features)) source.row_offset = shape_.horizon;
  if (!source.one_hot.empty() || features == phases) return source;
  const int width = source.table.width();
  source.offsets = Tensor({static_cast<std::int64_t>(frames.size() / frame_size_), width});
  source.divisors = Tensor(source.offsets.shape());
  float *offset = source.offsets.data(), *divisor = source.divisors.data();
  std::size_t first = features == numbers ? targets_ : features == future_numbers ? targets_ + numbers_ : 0;
  for (; first < frames.size(); first += frame_size_) {
    for (const Scale& scale : frames.subspan(first, width)) {
      *offset++ = features == seasonal_changes ? 0 : scale.offset;
      if (features == numbers) {
        // Training hides each such column half of the time, or the model would memorise windows by them.
        *divisor++ = noise != nullptr && noise->uniform() < 0.5 ? INFINITY : scale.divisor;
      } else if (features == future_numbers) {
        *divisor++ = scale.divisor / detail::future_gain;
      } else {
        *divisor++ = std::max(features == history ? scale.divisor : scale.unit, detail::least_spread);
      }
    }
  }
  return source;
}

Tensor ForecastWindows::future(std::span<const std::size_t> examples) const {
  // After a nearly constant window, a jump would outweigh all else in the loss.
  const float most = series_->follows_first_release ? INFINITY : 100;
  const Tensor all({1, std::ssize(examples), shape_.horizon * static_cast<std::int64_t>(targets_)});
  float* values = all.data();
  for (const std::size_t example : examples) {
    const int known = static_cast<int>(horizon_rows(example).size());
    const RowView truth = truths(example), season = past(example, shape_.period);
    for (std::size_t target = 0; target < targets_; ++target) {
      const float scale = unit(example, target);
      for (int step = 0; step < shape_.horizon; ++step) {
        const float change = step < known ? truth[step][target] - season[step % shape_.period][target] : NAN;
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
  std::vector<Scale> frames;
  frames.reserve(examples.size() * frame_size_);
  for (const std::size_t example : examples)
    std::copy_n(frame(example), frame_size_, std::back_inserter(frames));
  Batch batch;
  for (const detail::Field& field : series_->preprocessing.fields) {
    const int steps = field.flat_steps > 0 ? field.flat_steps : shape_.window;
    Gather gather{.steps = steps, .repeats_first = true, .flattened = field.flat_steps > 0};
    for (const std::size_t example : examples) {
      const Origin origin = origins_[example];
      const auto count = static_cast<int>(
          std::min<std::uint32_t>(steps, origin.row - series_->data.starts[origin.sequence]));
      gather.spans.push_back({origin.row - count, count, steps - count});
    }
    for (const Features features : field.features) {
      const auto source = series_->tables.source(features);
      if (source && !sources.contains(features))
        sources.insert({features, framed(features, *source, frames, noise)});
      if (source) gather.sources.push_back(sources.at(features));
    }
    batch.set(field.name, {defer(std::move(gather))});
    if (batch.fields().size() == 1) batch.set("target", {future(examples)});
  }
  return batch;
}

}  // namespace trainer::internal
