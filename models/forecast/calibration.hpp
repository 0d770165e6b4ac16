#pragma once

#include <span>
#include <vector>

#include "forecast/forecast_windows.hpp"

namespace trainer::internal {

/// Split conformal calibration of quantiles. A model's errors on its training windows understate those to
/// come, the more so the fewer there are, so each quantile is moved outward until it holds its share of
/// windows that training didn't see. None moves inward, since a short or calm validation part would mislead.
class Calibration {
 public:
  explicit Calibration(const ForecastWindows& held_out);

  void add(std::size_t example, std::span<const float> output);
  /// What to add to each of the model's outputs; 0 for the medians.
  std::vector<float> shifts() const;

 private:
  float error(std::size_t window, std::size_t step, std::size_t target, std::size_t level) const {
    return errors_[((window * horizon_ + step) * targets_ + target) * levels_.size() + level];
  }
  std::size_t windows() const { return errors_.size() / (horizon_ * targets_ * levels_.size()); }
  std::vector<double> usual_errors(std::size_t target) const;

  const ForecastWindows& held_out_;
  const std::vector<double>& levels_;
  std::size_t horizon_, targets_, median_;
  std::size_t stride_;
  std::vector<float> errors_;  // the truth less the output, or NaN: [windows, horizon, targets, quantiles]
};

}  // namespace trainer::internal
