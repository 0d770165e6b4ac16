#pragma once

#include "device.hpp"
#include "internal/kernels.hpp"

namespace trainer::internal::cuda {

/// Each is specialised in a file of this folder.
template <class Operation>
void execute(const Device& device, Arena& arena, const Operation& operation);

/// Whether the build has code that the current device can run.
bool kernels_cover_current_device();

}  // namespace trainer::internal::cuda
