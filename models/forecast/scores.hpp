#pragma once

#include <array>
#include <span>
#include <vector>

#include <trainer/breakdown.hpp>

#include "forecast/forecast_windows.hpp"

namespace trainer::internal {

/// What a series' errors are measured against, in the units of its file: [series, targets] each.
struct ErrorScales {
  /// From these rows of each series. Given `usual` deviations, one for each target, all series take those.
  ErrorScales(const Series& series, std::span<const RowRange> rows, int season,
              const std::vector<double>& usual);

  int season;
  std::vector<double> changes;  ///< The mean absolute change over a season, which MASE divides by.
  std::vector<double> deviations;
};

/// Sums the errors of forecasts beside those of repeating the last value and the last season. A missing truth
/// is left out.
class ForecastScores {
 public:
  ForecastScores(const ForecastWindows& windows, const ErrorScales& scales);

  /// As ForecastWindows::decode gives them.
  void add(std::size_t example, std::span<const double> forecasts);
  /// Each series and target weighs the same; for a model of release 0.1, each forecast does.
  Metrics metrics(double loss) const { return mean_over(0, cells_.size(), {{"loss", loss}}); }
  /// By series, if there are several, and by step ahead, if there are several.
  std::vector<Breakdown> breakdowns() const;

 private:
  enum Method { model, naive, seasonal };
  struct Sums {
    double count = 0, relative = 0, covered = 0;
    std::array<double, 3> absolute{}, squared{};  // by method
  };

  /// Appends the means over these cells to `metrics`.
  Metrics mean_over(std::size_t first_cell, std::size_t end_cell, Metrics metrics = {}) const;

  const ForecastWindows& windows_;
  const ErrorScales& scales_;
  std::vector<Sums> cells_;  // [series, targets]
  std::vector<Sums> steps_;  // with scaled absolute errors
};

/// The series' name, or else its number from 1.
std::string series_name(const SequenceData& data, std::size_t sequence);

}  // namespace trainer::internal
