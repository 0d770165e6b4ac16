#pragma once

#include <cstddef>

namespace trainer::internal {

/// What the process's tensors on the host hold, outside of any context.
std::size_t host_tensor_bytes();

}  // namespace trainer::internal
