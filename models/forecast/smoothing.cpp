#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "forecast/smoothing.hpp"

namespace trainer::internal {

namespace {

/// The forecast for a step ahead is `level + share * deviations[step % season]`. Both terms are weighted sums
/// over the window, and these are their weights.
struct Smoother {
  Smoother(const detail::Windows& shape, int season, double rate)
      : level(shape.window), deviations(std::min(shape.horizon, season), level) {
    const auto add_level = [rate](std::span<double> weights, double gain) {
      gain *= rate / (1 - std::pow(1 - rate, weights.size()));
      for (std::size_t i = weights.size(); i-- > 0; gain *= 1 - rate) weights[i] += gain;
    };
    add_level(level, 1);
    // A deviation is the value so many seasons back, less the level of that time. Each season weighs half as
    // much as the one after it.
    const int seasons = season > 1 ? std::min((shape.window - 1) / season, 8) : 0;
    for (int back = 1; back <= seasons; ++back) {
      const double gain = std::pow(0.5, back) / (1 - std::pow(0.5, seasons));
      const int start = shape.window - back * season;
      for (std::size_t step = 0; step < deviations.size(); ++step) {
        deviations[step][start + step] += gain;
        add_level(std::span(deviations[step]).first(start), -gain);
      }
    }
  }

  std::vector<double> level;
  std::vector<std::vector<double>> deviations;
};

/// The sums of squares and products for regressing the level's errors on the deviations.
struct SmoothingFit {
  double errors = 0, products = 0, deviations = 0;
};

/// One for each target.
std::vector<SmoothingFit> fit_smoother(const Smoother& smoother, ForecastWindows& training) {
  const std::size_t targets = training.series().data.targets.width();
  std::vector<SmoothingFit> fits(targets);
  for (std::size_t example = 0; example < training.size(); ++example) {
    Batch batch = training.gather({&example, 1}, nullptr);
    const Tensor past = materialize(batch["past"].values);
    const std::span<const float> values = past.values(), truths = batch["target"].values.values();
    for (std::size_t target = 0; target < targets; ++target) {
      const auto apply = [&](const std::vector<double>& weights) {
        double sum = 0;
        for (std::size_t i = 0; i < weights.size(); ++i) sum += weights[i] * values[i * targets + target];
        return sum;
      };
      const double level = apply(smoother.level);
      const std::vector<double> deviations = transformed(smoother.deviations, apply);
      for (std::size_t step = 0; step < truths.size() / targets; ++step) {
        const double error = truths[step * targets + target] - level;
        const double deviation = deviations[step % deviations.size()];
        if (std::isnan(error)) continue;
        fits[target].errors += error * error;
        fits[target].products += error * deviation;
        fits[target].deviations += deviation * deviation;
      }
    }
  }
  return fits;
}

}  // namespace

void write_smoothing(ForecastWindows& training, int season, const Tensor& weights, std::int64_t first) {
  const detail::Windows& shape = training.series().preprocessing.windows;
  const std::size_t targets = training.series().data.targets.width();
  const std::size_t levels = std::max<std::size_t>(shape.quantiles.size(), 1);
  // Where a forecast starts from the last season, the window holds the changes since then. A negative share
  // then takes that season's noise back out.
  const double lowest = shape.period > 1 ? -1 : 0;
  std::vector<double> best(targets, INFINITY);
  for (const double rate : {1.0, 0.7, 0.5, 0.35, 0.2, 0.1, 0.05}) {
    const Smoother smoother(shape, shape.period > 1 ? shape.period : season, rate);
    const std::vector<SmoothingFit> fits = fit_smoother(smoother, training);
    for (std::size_t target = 0; target < targets; ++target) {
      const auto [errors, products, squares] = fits[target];
      const double share = squares > 0 ? std::clamp(products / squares, lowest, lowest + 1) : 0;
      const double loss = errors - 2 * share * products + share * share * squares;
      if (!(loss < best[target])) continue;
      best[target] = loss;
      for (std::size_t output = 0; output < shape.horizon * levels; ++output) {
        const std::size_t step = output / levels, row = (step * targets + target) * levels + output % levels;
        const std::vector<double>& deviations = smoother.deviations[step % smoother.deviations.size()];
        float* own = weights.data() + row * weights.shape()[1] + first + target;
        for (int i = 0; i < shape.window; ++i)
          own[i * targets] = static_cast<float>(smoother.level[i] + share * deviations[i]);
      }
    }
  }
}

}  // namespace trainer::internal
