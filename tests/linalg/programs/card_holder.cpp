// card_holder MIB: takes all of the GPU's memory but that much, says so, and keeps it until its parent ends.
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdlib>

#include "internal/child_process.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a crash fails the test
  const trainer::internal::ParentProcess parent;
  constexpr std::size_t page = std::size_t{2} << 20U;
  const std::size_t leave = argc > 1 ? std::strtoull(argv[1], nullptr, 10) << 20U : 0;
  std::size_t free = 0, total = 0;
  for (std::size_t bite = page << 16U; bite >= page;) {
    if (cudaMemGetInfo(&free, &total) != cudaSuccess) return 1;
    void* block = nullptr;
    if (free < leave + bite || cudaMalloc(&block, bite) != cudaSuccess) bite /= 2;
  }
  parent.send(&free, sizeof free);
  for (;;) pause();
}
