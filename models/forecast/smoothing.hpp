#pragma once

#include "forecast/forecast_windows.hpp"

namespace trainer::internal {

/// Fits seasonal exponential smoothing to these windows, and writes it into a head's weights: [outputs, the
/// head's inputs], of which the field "past" starts at column `first`.
///
/// A few windows can't determine a weight for each step of the past, but they can two numbers a target: the
/// rate at which its level forgets, and the share of earlier seasons' deviations from the level that returns.
void write_smoothing(ForecastWindows& training, int season, const Tensor& weights, std::int64_t first);

}  // namespace trainer::internal
