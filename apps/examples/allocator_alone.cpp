// The caching allocator without the rest of the library. With make_cuda_driver from <trainer/cuda_driver.hpp>
// in place of the host's driver, the same code serves a GPU.
#include <cstdio>

#include <trainer/allocator.hpp>

int main() try {
  using namespace trainer::literals;
  trainer::CachingAllocator allocator(trainer::make_host_driver(), {.limit = 64_MiB});
  for (std::size_t round = 0; round < 10'000; ++round) {
    void* small = allocator.allocate(1_KiB + round);
    void* large = allocator.allocate(8_MiB - round);
    allocator.deallocate(small);
    allocator.deallocate(large);
  }
  const std::size_t trips = allocator.statistics().driver_allocations;
  std::printf("20,000 blocks took %zu allocations from the driver\n", trips);

  try {
    allocator.allocate(65_MiB);
  } catch (const trainer::OutOfMemory& refusal) {
    std::printf("beyond the limit: %s\n", refusal.what());
    return trips < 10 ? 0 : 1;
  }
  return 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
