// Launching a kernel, asking how many of its blocks fit, and the sums that many kernels need.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "card.hpp"
#include "queue.hpp"

namespace trainer::internal::cuda {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  /// Blocks along x that form a cluster; 0 for no clusters.
  unsigned cluster = 0;
  /// Instead of clusters: all blocks run at once, so they may wait for each other.
  bool cooperative = false;
};

struct LaunchConfig : cudaLaunchConfig_t {
  LaunchConfig(const LaunchShape& shape, cudaStream_t on)
      : cudaLaunchConfig_t{shape.grid, shape.block, shape.shared_bytes,
                           on,         &attribute,  shape.cluster > 0 || shape.cooperative ? 1U : 0U} {
    if (shape.cooperative) {
      attribute.id = cudaLaunchAttributeCooperative;
      attribute.val.cooperative = 1;
    } else {
      attribute.id = cudaLaunchAttributeClusterDimension;
      attribute.val.clusterDim = {shape.cluster, 1, 1};
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;

  cudaLaunchAttribute attribute{};
};

/// Queues a kernel, unless the step is only being planned.
template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  if (queue.arena.planning()) return;
  const LaunchConfig config(shape, queue.stream);
  TRAINER_CUDA(cudaLaunchKernelEx(&config, kernel, arguments...));
}

/// Allows a kernel that much shared memory, and returns how many of its blocks the card runs at once. 0 if
/// there is no room, if this build has no code for the card, or if the driver won't say.
template <class... Parameters>
int count_resident(const Card& card, void (*kernel)(Parameters...), const LaunchShape& shape) {
  const auto succeeds = [](cudaError_t status) {
    if (status == cudaErrorMemoryAllocation) fail(status, "loading a kernel");
    if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
    return status == cudaSuccess;
  };
  cudaFuncAttributes attributes{};
  if (shape.shared_bytes > card.shared_bytes || !succeeds(cudaFuncGetAttributes(&attributes, kernel)))
    return 0;
  // Never lowered, since another context may have asked for more.
  const int allowed = std::max(attributes.maxDynamicSharedSizeBytes, static_cast<int>(shape.shared_bytes));
  if (!succeeds(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed))) return 0;

  int count = 0;
  if (shape.cluster > 0) {  // cards differ in how their multiprocessors are grouped
    const LaunchConfig config(shape, nullptr);
    const bool known =
        succeeds(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)) &&
        succeeds(cudaOccupancyMaxActiveClusters(&count, kernel, &config));
    return known ? count * static_cast<int>(shape.cluster) : 0;
  }
  int cooperates = 1;
  if (shape.cooperative)
    TRAINER_CUDA(cudaDeviceGetAttribute(&cooperates, cudaDevAttrCooperativeLaunch, card.ordinal));
  const bool known = succeeds(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel, shape.block.x, shape.shared_bytes));
  return known && cooperates != 0 ? count * card.multiprocessors : 0;
}

/// One thread for each of `count` items.
inline LaunchShape threads_for(std::int64_t count) {
  return {static_cast<unsigned>(ceil_div(count, 256)), 256};
}

__device__ inline std::int64_t thread_index() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

/// Every lane gets the sum, added in a fixed order.
template <class T>
__device__ T warp_sum(T value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

/// The same over a block of whole warps. All of its threads must call.
template <class T>
__device__ T block_sum(T value) {
  __shared__ T of_warps[32];
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? of_warps[threadIdx.x % 32] : T{});
}

}  // namespace trainer::internal::cuda
