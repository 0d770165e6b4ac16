#pragma once

#include <trainer/schedule.hpp>

namespace trainer::internal {

/// Throws InvalidArgument for a setting out of range.
void check_schedule(const Schedule& schedule);
/// At `position` epochs into a run of `epochs`, with `plateaus` cuts so far.
double rate_factor(const Schedule& schedule, double position, int epochs, int plateaus);

}  // namespace trainer::internal
