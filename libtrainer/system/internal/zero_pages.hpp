#pragma once

#include <cstddef>
#include <memory>

namespace trainer::internal {

/// Zeros that take memory only where they are written to. Null if the address space has no room.
std::shared_ptr<void> zero_pages(std::size_t bytes);

}  // namespace trainer::internal
