#pragma once

#include "internal/shared_library.hpp"

namespace trainer::internal::cuda {

/// Each is loaded on first use, in the major version that this module was compiled for: the copy that the
/// process has already, or else from the loader's path or a CUDA Toolkit's folder. Throws Unavailable.
const SharedLibrary& cudnn_library();
const SharedLibrary& cublas_library();
const SharedLibrary& cublaslt_library();
const SharedLibrary& cusolver_library();
const SharedLibrary& nccl_library();

/// Each throws OutOfMemory for a failed allocation and DeviceError for any other failure, and leaves no stale
/// CUDA error. Statuses are taken as int so that this header needs none of the vendors'.
void check_cudnn(int status, const char* call);
void check_cublas(int status, const char* call);
void check_cusolver(int status, const char* call);

}  // namespace trainer::internal::cuda

/// Checked calls, as in TRAINER_CUDNN(cudnnSetStream, handle, stream). Include the vendor's header as well.
#define TRAINER_CUDNN(function, ...) \
  TRAINER_CHECKED(check_cudnn, cudnn_library, #function, function, __VA_ARGS__)
#define TRAINER_CUBLAS(function, ...) \
  TRAINER_CHECKED(check_cublas, cublas_library, #function, function, __VA_ARGS__)
#define TRAINER_CUBLASLT(function, ...) \
  TRAINER_CHECKED(check_cublas, cublaslt_library, #function, function, __VA_ARGS__)
#define TRAINER_CUSOLVER(function, ...) \
  TRAINER_CHECKED(check_cusolver, cusolver_library, #function, function, __VA_ARGS__)

#define TRAINER_CHECKED(check, library, name, function, ...) \
  ::trainer::internal::cuda::check(                          \
      TRAINER_SYMBOL(::trainer::internal::cuda::library(), function)(__VA_ARGS__), name)
