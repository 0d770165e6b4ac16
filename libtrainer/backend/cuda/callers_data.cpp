// What the backend does for a caller with a framework of its own: run on its stream, and convert its arrays.
#include <cstdint>
#include <vector>

#include <trainer/cuda_driver.hpp>

#include "backend.hpp"
#include "transfer.hpp"

namespace trainer::internal::cuda {

void CudaBackend::with_stream(Stream stream, const std::function<void()>& work) {
  const DeviceGuard guard(device_.ordinal);
  device_.stream = static_cast<cudaStream_t>(stream);
  try {
    work();
  } catch (...) {
    device_.stream = device_.home;
    throw;
  }
  device_.stream = device_.home;
}

bool CudaBackend::is_capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  TRAINER_CUDA(cudaStreamIsCapturing(device_.stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

std::uint64_t CudaBackend::allocation_at(const void* address) const {
  static auto* const ask = detail::cuda_entry_point<decltype(cuPointerGetAttribute)>("cuPointerGetAttribute");
  unsigned long long id = 0;
  const auto pointer = reinterpret_cast<CUdeviceptr>(address);
  return ask(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, pointer) == CUDA_SUCCESS ? id : 0;
}

void CudaBackend::convert(Arena& arena, std::span<const Conversion> conversions) {
  if (arena.planning()) return;
  // A transfer moves a matrix, so an array is cut into whole rows and what is left over.
  constexpr int stride = 1024;
  std::vector<Transfer> transfers;
  for (const Conversion& array : conversions) {
    const auto add_rows = [&](std::int64_t first, std::int64_t rows, int width) {
      if (rows == 0 || width == 0) return;
      Transfer& transfer = transfers.emplace_back();
      transfer.to = Matrix::of(array.to, stride, array.to_type).at(first);
      transfer.rows = plain_rows(rows);
      if (array.from == nullptr) {
        transfer.tail = width;
        return;
      }
      transfer.from = Matrix::of(array.from, stride, array.from_type).at(first);
      transfer.width = width;
      transfer.add = array.add;
    };
    const auto whole = static_cast<std::int64_t>(array.count / stride);
    add_rows(0, whole, stride);
    add_rows(whole, 1, static_cast<int>(array.count % stride));
  }
  cuda::run(device_.queue(arena), transfers);
}

}  // namespace trainer::internal::cuda
