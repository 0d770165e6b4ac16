#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/predictions.hpp"
#include "forecast/forecast_windows.hpp"
#include "report/figures.hpp"

// Forecasts for people: as rows and as plots. They come as ForecastWindows::decode gives them.
namespace trainer::internal {

/// Each target, followed by its quantiles, as "sales_q0.9".
std::vector<Predictions::Name> forecast_names(const Preprocessing& preprocessing);

/// Writes a row for each step ahead. A backtest also has the last time that the forecast knew, and the truth.
class ForecastRows {
 public:
  ForecastRows(const ForecastWindows& windows, bool backtest, Predictions& out);
  void add(std::size_t example, std::span<const double> forecasts, int steps) const;

 private:
  const ForecastWindows& windows_;
  bool backtest_;
  Predictions& out_;
};

/// Lays the last forecasts end to end, for the first few series and targets.
class ForecastPlots {
 public:
  ForecastPlots(const ForecastWindows& windows, int season);
  void add(std::size_t example, std::span<const double> forecasts);

  std::vector<Plot> plots;

 private:
  const ForecastWindows& windows_;
  int season_;
  std::vector<ForecastWindows::Origin> ends_;  // the last one of each series that is shown
};

}  // namespace trainer::internal
