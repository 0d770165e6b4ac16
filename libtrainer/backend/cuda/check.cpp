#include "check.hpp"

#include <trainer/cuda_driver.hpp>

namespace trainer::internal::cuda {

void fail(cudaError_t status, const char* call) {
  static_cast<void>(cudaGetLastError());
  const std::string_view text = call;
  const std::string_view name = text.substr(0, text.find('('));
  if (status == cudaErrorMemoryAllocation) {
    throw OutOfMemory(detail::concat(name, " ran out of memory; free some on the GPU, or use the CPU"));
  }
  throw DeviceError(detail::concat(name, " failed: ", cudaGetErrorString(status)));
}

DeviceGuard::DeviceGuard(int ordinal) {
  static auto* const get_current = detail::cuda_entry_point<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  static void* const set_current = detail::cuda_entry_point<void>("cuCtxSetCurrent");
  restore_ = set_current;
  detail::cuda_require(get_current(&previous_), "cuCtxGetCurrent");
  TRAINER_CUDA(cudaSetDevice(ordinal));
  TRAINER_CUDA(cudaThreadExchangeStreamCaptureMode(&mode_));
}

DeviceGuard::~DeviceGuard() {
  // These fail only once the driver has shut down, when there is nothing left to put back.
  static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_));
  static_cast<void>(reinterpret_cast<decltype(&cuCtxSetCurrent)>(restore_)(previous_));
}

OwnedStream make_stream(bool urgent) {
  cudaStream_t stream = nullptr;
  TRAINER_CUDA(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? -1 : 0));
  return OwnedStream(stream);
}

OwnedEvent make_event() {
  cudaEvent_t event = nullptr;
  TRAINER_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return OwnedEvent(event);
}

}  // namespace trainer::internal::cuda
