#include <algorithm>
#include <cmath>

#include <trainer/detail/concat.hpp>

#include "forecast/scores.hpp"

namespace trainer::internal {

namespace {

/// 0 if no two values lie that far apart.
double mean_change(const Table& targets, RowRange rows, std::size_t target, std::size_t lag) {
  double sum = 0, count = 0;
  for (std::size_t row = rows.first + lag; row < rows.end; ++row) {
    const double change = std::abs(double{targets.at(row, target)} - targets.at(row - lag, target));
    if (std::isnan(change)) continue;
    sum += change;
    ++count;
  }
  return sum / std::max(count, 1.0);
}

}  // namespace

std::string series_name(const SequenceData& data, std::size_t sequence) {
  return data.ids.empty() ? detail::concat(sequence + 1) : std::string(data.ids[static_cast<int>(sequence)]);
}

ErrorScales::ErrorScales(const Series& series, std::span<const RowRange> rows, int season,
                         const std::vector<double>& usual)
    : season(season) {
  const Table& targets = series.data.targets;
  for (const RowRange& range : rows) {
    const Scaler own(targets, {&range, 1});
    for (std::size_t target = 0; target < targets.width(); ++target) {
      // A series that repeats exactly is measured by its steps, and a constant one in its own units.
      double change = mean_change(targets, range, target, season);
      if (change == 0) change = mean_change(targets, range, target, 1);
      changes.push_back(change > 0 ? change * series.preprocessing.targets.deviations[target] : 1);
      deviations.push_back(usual.empty() ? own.deviations[target] : usual[target]);
    }
  }
}

ForecastScores::ForecastScores(const ForecastWindows& windows, const ErrorScales& scales)
    : windows_(windows),
      scales_(scales),
      cells_(scales.changes.size()),
      steps_(windows.series().preprocessing.windows.horizon) {}

void ForecastScores::add(std::size_t example, std::span<const double> forecasts) {
  const Preprocessing& stated = windows_.series().preprocessing;
  const std::size_t targets = stated.targets.width(), levels = forecasts.size() / steps_.size() / targets,
                    median = stated.windows.median();
  const std::size_t sequence = windows_.origin(example).sequence;
  const RowView truths = windows_.truths(example), season = windows_.past(example, scales_.season);
  const float* last = season[scales_.season - 1];
  for (int step = 0; step < std::ssize(steps_); ++step) {
    const float* last_season = season[step % scales_.season];
    for (std::size_t target = 0; target < targets; ++target) {
      const double truth = truths[step][target];
      if (std::isnan(truth)) continue;
      const auto quantiles = forecasts.subspan((step * targets + target) * levels, levels);
      const double unit = stated.targets.deviations[target], mean = stated.targets.means[target];
      const std::size_t index = sequence * targets + target;
      Sums &cell = cells_[index], &ahead = steps_[step];
      const std::array<double, 3> guesses{quantiles[median], last[target], last_season[target]};
      for (const Method method : {model, naive, seasonal}) {
        const double error = std::abs(guesses[method] - truth) * unit;
        cell.absolute[method] += error;
        cell.squared[method] += error * error;
        ahead.absolute[method] += error / scales_.changes[index];
      }
      const double size = std::abs(truth * unit + mean) + std::abs(guesses[model] * unit + mean);
      cell.relative += size > 0 ? 200 * std::abs(guesses[model] - truth) * unit / size : 0;
      for (Sums* sums : {&cell, &ahead}) {
        ++sums->count;
        sums->covered += truth >= quantiles.front() && truth <= quantiles.back() ? 1 : 0;
      }
    }
  }
}

Metrics ForecastScores::mean_over(std::size_t first_cell, std::size_t end_cell, Metrics metrics) const {
  const auto mean = [&](const auto& sum_of) {
    double sum = 0, weights = 0;
    for (std::size_t i = first_cell; i < end_cell; ++i) {
      if (cells_[i].count == 0) continue;
      const double weight = windows_.series().follows_first_release ? cells_[i].count : 1;
      sum += weight * sum_of(i) / cells_[i].count;
      weights += weight;
    }
    return sum / weights;
  };
  const auto mase = [&](Method by) {
    return mean([&](std::size_t i) { return cells_[i].absolute[by] / scales_.changes[i]; });
  };
  const auto mse = [&](Method by) {
    return mean([&](std::size_t i) { return cells_[i].squared[by] / std::pow(scales_.deviations[i], 2); });
  };

  metrics.set("mase", mase(model));
  metrics.set("seasonal_naive_mase", mase(seasonal));
  metrics.set("naive_mase", mase(naive));
  metrics.set("smape", mean([&](std::size_t i) { return cells_[i].relative; }));
  if (windows_.series().preprocessing.windows.quantiles.size() > 1)
    metrics.set("coverage", mean([&](std::size_t i) { return cells_[i].covered; }));
  for (const Method by : {model, naive}) {
    const std::string prefix = by == naive ? "naive_" : "";
    metrics.set(prefix + "mse", mse(by));
    metrics.set(prefix + "rmse", std::sqrt(mean([&](std::size_t i) { return cells_[i].squared[by]; })));
    metrics.set(prefix + "mae", mean([&](std::size_t i) { return cells_[i].absolute[by]; }));
  }
  metrics.set("seasonal_naive_mse", mse(seasonal));
  return metrics;
}

std::vector<Breakdown> ForecastScores::breakdowns() const {
  const SequenceData& data = windows_.series().data;
  const std::size_t targets = data.targets.width();
  Breakdown by_series{"series"}, by_step{"step"};
  for (std::size_t sequence = 0; data.sequences() > 1 && sequence < data.sequences(); ++sequence) {
    const Metrics all = mean_over(sequence * targets, (sequence + 1) * targets);
    if (std::isnan(all["naive_mase"])) continue;
    Metrics& shown = by_series.rows.emplace_back(series_name(data, sequence), Metrics()).second;
    for (const char* name :
         {"mase", "seasonal_naive_mase", "naive_mase", "smape", "rmse", "mae", "coverage"}) {
      if (const double* value = all.find(name)) shown.set(name, *value);
    }
  }
  for (std::size_t step = 0; steps_.size() > 1 && step < steps_.size(); ++step) {
    const Sums& sums = steps_[step];
    Metrics shown{{"mase", sums.absolute[model] / sums.count},
                  {"seasonal_naive_mase", sums.absolute[seasonal] / sums.count},
                  {"naive_mase", sums.absolute[naive] / sums.count}};
    if (windows_.series().preprocessing.windows.quantiles.size() > 1)
      shown.set("coverage", sums.covered / sums.count);
    by_step.rows.emplace_back(detail::concat(step + 1), std::move(shown));
  }
  std::vector<Breakdown> all{std::move(by_series), std::move(by_step)};
  std::erase_if(all, [](const Breakdown& breakdown) { return breakdown.rows.empty(); });
  return all;
}

}  // namespace trainer::internal
