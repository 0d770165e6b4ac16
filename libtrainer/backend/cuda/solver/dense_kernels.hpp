#pragma once

#include <cuda_runtime_api.h>

#include "internal/dense.hpp"

namespace trainer::internal::cuda {

/// The small steps around cuSOLVER, with the contracts of DenseOps, except that all pointers are on the
/// device. Each returns the status of its launch.
template <class T>
struct DenseKernels {
  cudaError_t copy(Strided<T> from, Dense<T> to, Part part, Rest rest) const;
  cudaError_t magnitudes(Dense<T> a, Part part, T* largest) const;
  cudaError_t row_magnitudes(Dense<T> a, T* largest) const;
  cudaError_t widen(const T* from, double* to, std::int64_t count) const;
  cudaError_t narrow(const double* from, T* to, std::int64_t count) const;
  cudaError_t signs(Dense<T> a, T* signs) const;
  cudaError_t scale(Dense<T> a, Along along, const T* factors) const;
  /// Ours, since it is slight beside the SVD that it follows, and a cuBLAS handle would take 64 MiB more.
  cudaError_t multiply(Dense<T> a, bool transpose_a, Dense<T> b, Dense<T> c) const;
  /// Writes NaN to `entry` unless `info` is 0.
  cudaError_t spoil_unless_zero(const int* info, T* entry) const;

  cudaStream_t stream;
};

}  // namespace trainer::internal::cuda
