// What the backend does for a caller with a framework of its own: run on its stream, and convert its arrays.
#include <vector>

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

void CudaBackend::convert(Arena& arena, std::span<const Conversion> conversions) {
  if (arena.planning()) return;
  // A transfer moves a matrix, so an array is cut into whole rows and what is left over.
  constexpr int stride = 1024;
  std::vector<Transfer> transfers;
  for (const Conversion& array : conversions) {
    const auto add_rows = [&](std::int64_t first, std::int64_t rows, int width) {
      if (rows == 0 || width == 0) return;
      Transfer& transfer = transfers.emplace_back();
      transfer.to = Matrix{array.to, stride, format_of(array.to_type)}.at(first);
      transfer.rows = plain_rows(rows);
      if (array.from == nullptr) {
        transfer.tail = width;
        return;
      }
      transfer.from = Matrix{const_cast<void*>(array.from), stride, format_of(array.from_type)}.at(first);
      transfer.width = width;
      transfer.add = array.add;
    };
    const auto whole = static_cast<std::int64_t>(array.count / stride);
    add_rows(0, whole, stride);
    add_rows(whole, 1, static_cast<int>(array.count % stride));
  }
  run(device_.queue(arena), transfers);
}

}  // namespace trainer::internal::cuda
