#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

struct CUctx_st;

namespace trainer::internal::cuda {

/// Throws OutOfMemory or DeviceError, and leaves no stale error behind.
[[noreturn]] void fail(cudaError_t status, const char* call);

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) fail(status, call);
}

#define TRAINER_CUDA(call) ::trainer::internal::cuda::check(call, #call)

/// Makes a device current, and exempts the thread from captures that others have under way. It puts back
/// the context that it found, not the device, which would start a context on a card that had none.
class DeviceGuard {
 public:
  explicit DeviceGuard(int ordinal);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  CUctx_st* previous_ = nullptr;
  void* restore_;  // the driver's cuCtxSetCurrent
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Sole ownership of a vendor's handle. A failure to destroy it has no remedy and is dropped.
template <class Handle, auto destroy>
struct Destroyer {
  void operator()(Handle handle) const noexcept {
    destroy(handle);
    static_cast<void>(cudaGetLastError());
  }
};
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, destroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

/// Non-blocking. Where two compete for multiprocessors, an `urgent` one goes first.
OwnedStream make_stream(bool urgent = false);
OwnedEvent make_event();

}  // namespace trainer::internal::cuda
