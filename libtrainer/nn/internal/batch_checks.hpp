#pragma once

#include "internal/pass_state.hpp"

namespace trainer::internal {

/// Checks the lengths and ids that lie on the host. Throws InvalidArgument with the value and its place.
void check_batch(const Batch& batch, const Demands& demands);

}  // namespace trainer::internal
