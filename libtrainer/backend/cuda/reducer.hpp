#pragma once

#include <memory>

#include <trainer/group.hpp>

#include "device.hpp"
#include "internal/reducer.hpp"

namespace trainer::internal::cuda {

/// Collective. Sums through NCCL if every rank has it and a GPU of its own, and otherwise through the host.
std::unique_ptr<GradientReducer> make_reducer(const Device& device, const Group& group);

}  // namespace trainer::internal::cuda
