#pragma once

#include <cstddef>
#include <optional>

// What the driver's management library knows of a CUDA device, which may be a slice of a card. It needs no
// CUDA context. Each gives nothing where NVML is missing or won't say.
namespace trainer::internal::cuda::nvml {

/// Loads and starts it, if that has not been done.
void start();

std::optional<std::size_t> free_memory(int ordinal);

/// NVML can't tell under MPS or WSL, nor in a container whose process ids it doesn't know.
std::optional<std::size_t> used_by_this_process(int ordinal);

}  // namespace trainer::internal::cuda::nvml
