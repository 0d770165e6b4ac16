#include <cstring>

#include <trainer/cuda_driver.hpp>

#include "memory/gpu/host_program.hpp"

using namespace trainer;
using test::must;

TEST_CASE("each kind of CUDA memory can be used, and a trim gives it back", "[gpu]") {
  if (!test::has_gpu()) return;
  const CudaMemory kind = GENERATE(CudaMemory::device, CudaMemory::pinned, CudaMemory::managed);
  const bool caching = GENERATE(true, false);
  CAPTURE(kind, caching);
  const test::OwnStream stream;
  CachingAllocator allocator(make_cuda_driver(0, kind), {.caching = caching});
  std::size_t after_first = 0;
  for (int round = 0; round < 3; ++round) {
    void* small = allocator.allocate(1000, stream.get());
    void* large = allocator.allocate(9_MiB, stream.get());
    must(cudaMemsetAsync(small, 1, 1000, stream.get()));
    must(cudaMemsetAsync(large, 2, 9_MiB, stream.get()));
    CHECK(test::is_filled(large, 9_MiB, 2));
    allocator.deallocate(large);
    allocator.trim();
    CHECK(test::is_filled(small, 1000, 1));
    allocator.deallocate(small);
    allocator.trim();
    CHECK(allocator.statistics().reserved == 0);
    if (round == 0) after_first = test::device_used();
  }
  CHECK(test::device_used() <= after_first);
}

TEST_CASE("device memory grows one range, as the driver sees it too", "[gpu]") {
  if (!test::has_gpu()) return;
  CachingAllocator allocator(make_cuda_driver(0), {.limit = 120_MiB});
  const std::size_t before = test::device_used();
  auto* first = static_cast<char*>(allocator.allocate(100_MiB));
  CHECK(test::device_used() >= before + 100_MiB);
  allocator.deallocate(first);
  CHECK(allocator.allocate(50_MiB) == first);
  CHECK(allocator.allocate(60_MiB) == first + 50_MiB);
  CHECK(test::device_used() <= before + 112_MiB);
  allocator.deallocate(first);
  allocator.trim();
  CHECK(test::device_used() <= before + 62_MiB);
  must(cudaMemset(allocator.allocate(40_MiB), 0, 40_MiB));
}

TEST_CASE("a block freed behind slow work isn't reused early by a recreated stream", "[gpu]") {
  if (!test::has_gpu()) return;
  const std::size_t limit = GENERATE(0_MiB, 8_MiB);  // with the limit, only that block can serve
  CachingAllocator allocator(make_cuda_driver(0), {.limit = limit});
  std::optional<test::OwnStream> stream(std::in_place);
  for (int round = 0; round < 2; ++round) {
    void* old = allocator.allocate(8_MiB, stream->get());
    test::stall(stream->get());
    must(cudaMemsetAsync(old, 1, 8_MiB, stream->get()));
    allocator.deallocate(old);
    stream.emplace();
    void* fresh = allocator.allocate(8_MiB, stream->get());
    must(cudaMemsetAsync(fresh, 2, 8_MiB, stream->get()));
    CHECK(test::is_filled(fresh, 8_MiB, 2));
    allocator.deallocate(fresh);
  }
}

TEST_CASE("a pinned block isn't handed out while a copy still reads it", "[gpu]") {
  if (!test::has_gpu()) return;
  const test::OwnStream stream;
  CachingAllocator pinned(make_cuda_driver(0, CudaMemory::pinned)), device(make_cuda_driver(0));
  void* target = device.allocate(4096, stream.get());
  void* source = std::memset(pinned.allocate(4096, stream.get()), 1, 4096);
  test::stall(stream.get());
  must(cudaMemcpyAsync(target, source, 4096, cudaMemcpyDefault, stream.get()));
  pinned.deallocate(source);
  std::memset(pinned.allocate(4096, stream.get()), 2, 4096);
  CHECK(test::is_filled(target, 4096, 1));
}

TEST_CASE("a failed allocation leaves no stale error", "[gpu]") {
  if (!test::has_gpu()) return;
  const auto driver = make_cuda_driver(0);
  CachingAllocator allocator(driver, {.caching = GENERATE(true, false)});
  CHECK_ERROR(allocator.allocate(driver->capacity().total - 4_MiB), OutOfMemory, "on cuda:0");
  CHECK(cudaPeekAtLastError() == cudaSuccess);
  void* block = allocator.allocate(1_MiB);
  must(cudaMemset(block, 3, 1_MiB));
  CHECK(test::is_filled(block, 1_MiB, 3));
  CHECK_ERROR(make_cuda_driver(999), Unavailable, "cuda:999");
}

TEST_CASE("memory allocated during a capture lasts as long as the graph", "[gpu]") {
  if (!test::has_gpu()) return;
  const test::OwnStream stream;
  CachingAllocator allocator(make_cuda_driver(0));
  void* result = allocator.allocate(4_MiB, stream.get());
  cudaGraph_t graph = nullptr;
  std::shared_ptr<void> held = allocator.capture(stream.get(), [&] {
    must(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    void* temporary = allocator.allocate(4_MiB, stream.get());
    must(cudaMemsetAsync(temporary, 5, 4_MiB, stream.get()));
    must(cudaMemcpyAsync(result, temporary, 4_MiB, cudaMemcpyDeviceToDevice, stream.get()));
    allocator.deallocate(temporary);
    must(cudaStreamEndCapture(stream.get(), &graph));
  });
  cudaGraphExec_t runnable = nullptr;
  must(cudaGraphInstantiate(&runnable, graph, 0));
  allocator.trim();
  void* later = allocator.allocate(4_MiB, stream.get());
  must(cudaMemsetAsync(later, 6, 4_MiB, stream.get()));
  must(cudaGraphLaunch(runnable, stream.get()));
  CHECK(test::is_filled(result, 4_MiB, 5));
  CHECK(test::is_filled(later, 4_MiB, 6));
  must(cudaGraphExecDestroy(runnable));
  must(cudaGraphDestroy(graph));
  held.reset();
  CHECK(allocator.statistics().in_use == 8_MiB);
}
