#pragma once

#include <cmath>
#include <numbers>

#include <trainer/detail/messages.hpp>
#include <trainer/schedule.hpp>

namespace trainer::internal {

/// Throws InvalidArgument for a setting out of range.
inline void check_schedule(const Schedule& schedule) {
  const auto [kind, warmup, plateau_epochs, plateau_factor] = schedule;
  require(std::isfinite(warmup) && warmup >= 0, "the warm-up must be 0 or more epochs, not ", warmup);
  require(plateau_epochs >= 1, "plateau_epochs must be at least 1, not ", plateau_epochs);
  require(plateau_factor > 0 && plateau_factor < 1, "plateau_factor must lie between 0 and 1, not ",
          plateau_factor);
}

/// At `position` epochs into a run of `epochs`, with `plateaus` cuts so far.
inline double rate_factor(const Schedule& schedule, double position, int epochs, int plateaus) {
  const auto [kind, warmup, plateau_epochs, plateau_factor] = schedule;
  if (position < warmup) return position / warmup;
  if (kind == Schedule::Kind::plateau) return std::pow(plateau_factor, plateaus);
  if (kind == Schedule::Kind::constant) return 1;
  return position >= epochs ? 0
                            : (1 + std::cos(std::numbers::pi * (position - warmup) / (epochs - warmup))) / 2;
}

}  // namespace trainer::internal
