#pragma once

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/contexts.hpp"
#include "support/gpu_holders.hpp"

// What a program with CUDA code of its own does around the library.
namespace test {

/// Throws, so that any thread may use it.
inline void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline bool has_gpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) skip_without_gpu(cudaGetErrorString(status));
  return status == cudaSuccess && count > 0;
}

/// By this process, or else by all.
inline std::size_t device_used() {
  if (const auto holders = gpu_holders(); holders.contains(getpid())) return holders.at(getpid());
  std::size_t free = 0, total = 0;
  must(cudaMemGetInfo(&free, &total));
  return total - free;
}

class OwnStream {
 public:
  OwnStream() { must(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { cudaStreamDestroy(stream_); }
  cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// Holds up the stream's later work, as a slow kernel would.
inline void stall(cudaStream_t stream) {
  must(cudaLaunchHostFunc(
      stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(60)); }, nullptr));
}

/// Waits for the device first.
inline bool is_filled(const void* memory, std::size_t bytes, char value) {
  std::vector<char> copy(bytes);
  must(cudaDeviceSynchronize());
  must(cudaMemcpy(copy.data(), memory, bytes, cudaMemcpyDefault));
  return copy.front() == value && std::equal(copy.begin() + 1, copy.end(), copy.begin());
}

}  // namespace test
