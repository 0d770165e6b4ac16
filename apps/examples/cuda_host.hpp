#pragma once

// What a CUDA program has anyway: checked calls, and owners for its streams and buffers.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <memory>
#include <stdexcept>

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

using OwnStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;
using OwnBuffer = std::unique_ptr<float, decltype(&cudaFree)>;

inline OwnStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

inline OwnBuffer make_buffer(std::size_t floats) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, floats * sizeof(float)));
  return {static_cast<float*>(memory), cudaFree};
}

/// The exit status of an example that returns whether it worked: 77 without a GPU, for CTest.
inline int run_on_gpu(bool (*example)()) try {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
    std::puts("this example needs a GPU");
    return 77;
  }
  return example() ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
