#pragma once

#include <cuda_runtime_api.h>

#include "internal/dense.hpp"

namespace trainer::internal::cuda {

/// The small steps around cuSOLVER. All pointers are on the device.
template <class T>
struct DenseKernels : DenseOps<T> {
  void copy(Strided<T> from, Dense<T> to, Part part, Rest rest) override;
  void magnitudes(Dense<T> a, Part part, T* largest) override;
  void row_magnitudes(Dense<T> a, T* largest) override;
  /// Ours, since it is slight beside the SVD that it follows, and a cuBLAS handle would take 64 MiB more.
  void multiply(Dense<T> a, bool transpose_a, Dense<T> b, Dense<T> c) override;
  void widen(const T* from, double* to, std::int64_t count);
  void narrow(const double* from, T* to, std::int64_t count);
  void find_signs(Dense<T> a, T* signs);
  void scale_by(Dense<T> a, Along along, const T* factors);
  /// Writes NaN to `entry` unless `info` is 0.
  void spoil_unless_zero(const int* info, T* entry);

  cudaStream_t stream = nullptr;
};

}  // namespace trainer::internal::cuda
