#pragma once

// Opt-in: vendor handles for the caller's own GPU work, from the pool that the library itself uses.
// No CUDA header is needed here; the results convert to cudnnHandle_t, cublasHandle_t and cusolverDnHandle_t.
#include <memory>
#include <optional>

#include <trainer/context.hpp>

// NOLINTBEGIN(readability-identifier-naming): the vendors' names
struct cudnnContext;
struct cublasContext;
struct cusolverDnContext;
// NOLINTEND(readability-identifier-naming)

namespace trainer::cuda {

/// The most handles that the process makes for one device.
inline constexpr std::size_t cudnn_handle_cap = 8;
inline constexpr std::size_t cublas_handle_cap = 4;
inline constexpr std::size_t cusolver_handle_cap = 4;
/// What NVIDIA recommends for Hopper.
inline constexpr std::size_t cublas_workspace_bytes = 32_MiB;

struct EndLease {
  std::shared_ptr<void> lease;
  void operator()(void* /*handle*/) noexcept { lease.reset(); }
};

/// The sole use of a handle whose stream is set. End it as soon as the work is queued, on the thread that
/// took it and before the stream is destroyed. Don't destroy the handle.
template <class Handle>
using Lease = std::unique_ptr<Handle, EndLease>;

/// A handle on the context's device, for `stream` or else the context's own. Unlike the context's other
/// calls, these may be made from any thread at any time.
///
/// At the cap, a call waits until a handle is neither leased nor at work for another stream. Throws
/// Unavailable on the CPU, without the library, or if the wait could never end.
TRAINER_API Lease<cudnnContext> lease_cudnn(const Context& context, std::optional<Stream> stream = {});
/// It comes in host pointer mode and the default math mode, with a workspace from the context's allocator
/// unless the stream is capturing.
TRAINER_API Lease<cublasContext> lease_cublas(const Context& context, std::optional<Stream> stream = {});
TRAINER_API Lease<cusolverDnContext> lease_cusolver(const Context& context,
                                                    std::optional<Stream> stream = {});

/// Destroys the device's idle cuBLAS and cuSOLVER handles, which gives their memory back. That waits for the
/// whole device and invalidates graphs captured with them. cuDNN's stay: their memory would not return.
TRAINER_API void release_handles(const Context& context);

}  // namespace trainer::cuda
