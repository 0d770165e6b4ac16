#pragma once

#include <memory>

#include <trainer/cuda.hpp>

#include "internal/cuda_module.hpp"

struct cublasLtContext;  // NOLINT(readability-identifier-naming)

// The process-wide pool of vendor handles: one capped registry for each CUDA context and library. Every
// function may be called from any thread, during a capture too, and leaves the current device as it is.
namespace trainer::internal::cuda {

using trainer::cuda::Lease;

/// Shares the lease of the handle that it points to. If the handle finds no room, `cache` gives way; a cuBLAS
/// handle's workspace comes from it too. The stream and the cache must outlive the lease.
std::shared_ptr<void> lease(VendorLibrary library, int device, Stream stream, CachingAllocator* cache);

/// cuDNN handles are never destroyed, so graphs may outlive the lease. Below the cap, the handle stays with
/// `stream` until retire_handles().
Lease<cudnnContext> lease_cudnn(int device, Stream stream, CachingAllocator* cache = nullptr);
Lease<cublasContext> lease_cublas(int device, Stream stream, CachingAllocator* cache = nullptr);
Lease<cusolverDnContext> lease_cusolver(int device, Stream stream, CachingAllocator* cache = nullptr);

/// It has no stream or workspace, so all threads share one. It lasts as long as the CUDA context.
cublasLtContext* cublaslt_handle(int device);

/// Lets other streams have this one's handles. Call it before destroying a stream whose work is done.
void retire_handles(int device, Stream stream) noexcept;

/// Destroys the idle cuBLAS and cuSOLVER handles, which waits for the whole device.
void release_handles(int device);

/// All but `staging`.
DeviceAccounts device_accounts(int device);

}  // namespace trainer::internal::cuda
