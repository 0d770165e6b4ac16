#pragma once

#include <memory>

#include "internal/backend.hpp"

namespace trainer::internal {

std::unique_ptr<Backend> make_cpu_backend(const ContextOptions& options);

/// For a device that computes at once, in host memory.
std::unique_ptr<GradientReducer> make_host_reducer(Communicator& communicator);

}  // namespace trainer::internal
