#pragma once

#include <cstdint>
#include <span>

#include "common/features.hpp"

namespace trainer::internal {

/// What a forecast reads and gives, and how that is chosen from the training rows.
struct ForecastShape : detail::Windows {
  int season = 0;  ///< The lag of MASE and of the seasonal baseline; 0 until it is known.

  ForecastShape() = default;
  ForecastShape(const detail::Json& state, bool first_release);
  detail::Json state(bool first_release) const;

  /// Chooses all but the horizon and the spreads. A shape that `is_settled`, by --from or for a refit,
  /// changes only where the options say so.
  void choose(const SequenceData& data, const DataOptions& options, std::span<const RowRange> training,
              bool is_settled, bool first_release);
  /// Throws InvalidArgument for steps beyond the limits.
  void check(std::size_t targets) const;
  /// The window of the targets that the head reads.
  detail::Field past() const {
    return {"past", {period > 1 ? Features::seasonal_changes : Features::history}, window};
  }
  /// The fields of the model's batches. All after the first go straight to the head.
  Preprocessing preprocessing(const InputEncoder& encoder, const Scaler& targets, std::vector<double> levels,
                              bool first_release) const;
};

inline constexpr int max_forecast_steps = 65'536;

/// Horizon times targets times quantiles.
std::int64_t output_width(const Preprocessing& stated);
/// Whether the head can afford weights for this field.
bool fits_head(const Preprocessing& stated, detail::Field field);

}  // namespace trainer::internal
