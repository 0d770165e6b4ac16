#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "internal/gather_job.hpp"

namespace trainer::internal::cuda {

/// Queues the jobs, none of which may read what another writes.
void gather(std::span<const GatherJob> jobs, cudaStream_t stream);

}  // namespace trainer::internal::cuda
