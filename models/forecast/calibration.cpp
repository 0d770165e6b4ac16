#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>

#include "forecast/calibration.hpp"

namespace trainer::internal {

namespace {

/// How many of the forecasts fit side by side. Those that overlap share their errors.
double separate_horizons(const ForecastWindows& windows, std::size_t horizon) {
  double count = 0;
  for (std::size_t example = 0, free_row = 0; example < windows.size(); ++example) {
    if (windows.origin(example).row < free_row) continue;
    free_row = windows.origin(example).row + horizon;
    ++count;
  }
  return count;
}

}  // namespace

Calibration::Calibration(const ForecastWindows& held_out)
    : held_out_(held_out),
      levels_(held_out.series().preprocessing.windows.quantiles),
      horizon_(held_out.series().preprocessing.windows.horizon),
      targets_(held_out.series().data.targets.width()),
      median_(held_out.series().preprocessing.windows.median()) {
  constexpr std::size_t max_errors = 1 << 23;
  // Only each n-th window is kept. Most seasons are even, so an odd n visits more of their phases.
  stride_ = (held_out.size() * horizon_ * targets_ * levels_.size() / max_errors + 1) | 1U;
}

void Calibration::add(std::size_t example, std::span<const float> output) {
  if (example % stride_ != 0) return;
  const Tensor truths = held_out_.future({&example, 1});
  for (std::size_t i = 0; i < output.size(); ++i) {
    const std::size_t value = i / levels_.size();
    errors_.push_back(held_out_.unit(example, value % targets_) > 0 ? truths.data()[value] - output[i] : NAN);
  }
}

/// The median's mean absolute error at each step ahead. Few windows shrink it towards that of all steps.
std::vector<double> Calibration::usual_errors(std::size_t target) const {
  constexpr double prior_windows = 10;
  std::vector<double> sums(horizon_), counts(horizon_);
  for (std::size_t window = 0; window < windows(); ++window) {
    for (std::size_t step = 0; step < horizon_; ++step) {
      const float size = std::abs(error(window, step, target, median_));
      if (std::isnan(size)) continue;
      sums[step] += size;
      ++counts[step];
    }
  }
  const double overall =
      std::reduce(sums.begin(), sums.end()) / std::max(std::reduce(counts.begin(), counts.end()), 1.0);
  for (std::size_t step = 0; step < horizon_; ++step)
    sums[step] = (sums[step] + prior_windows * overall) / (counts[step] + prior_windows);
  return sums;
}

std::vector<float> Calibration::shifts() const {
  const double independent = separate_horizons(held_out_, horizon_);
  std::vector<float> shifts(horizon_ * targets_ * levels_.size());
  for (std::size_t target = 0; target < targets_; ++target) {
    const std::vector<double> usual = usual_errors(target);
    for (std::size_t level = 0; level < levels_.size(); ++level) {
      if (level == median_ || usual[0] == 0) continue;
      const double outward = level > median_ ? 1 : -1;
      std::vector<double> excesses;
      for (std::size_t window = 0; window < windows(); ++window) {
        for (std::size_t step = 0; step < horizon_; ++step) {
          const double excess = outward * error(window, step, target, level) / usual[step];
          if (!std::isnan(excess)) excesses.push_back(excess);
        }
      }
      if (excesses.empty()) continue;
      // The usual finite-sample correction, (n + 1) / n, with n the forecasts that don't overlap.
      const double share = std::max(levels_[level], 1 - levels_[level]) * (independent + 1) / independent;
      const double rank = std::ceil(std::min(share, 1.0) * static_cast<double>(excesses.size()));
      const auto bound = excesses.begin() + static_cast<std::ptrdiff_t>(rank) - 1;
      std::ranges::nth_element(excesses, bound);
      for (std::size_t step = 0; step < horizon_; ++step) {
        shifts[(step * targets_ + target) * levels_.size() + level] =
            static_cast<float>(outward * std::max(*bound, 0.0) * usual[step]);
      }
    }
  }
  return shifts;
}

}  // namespace trainer::internal
