#include <cstdlib>
#include <cstring>

#include "support/simulated_driver.hpp"
#include "support/test.hpp"

using namespace trainer;
using test::SimulatedDriver;

namespace {

/// An allocator on a simulated device, which must end up with nothing leaked and no rule broken.
struct Rig {
  explicit Rig(const SimulatedDriver::Options& options = {}, const AllocatorOptions& chosen = {})
      : device(std::make_shared<SimulatedDriver>(options)),
        owner(std::make_unique<CachingAllocator>(device, chosen)),
        allocator(*owner) {}
  ~Rig() {  // NOLINT(bugprone-exception-escape)
    owner.reset();
    CHECK(device->empty());
    test::check_none(device->faults());
  }

  std::shared_ptr<SimulatedDriver> device;
  std::unique_ptr<CachingAllocator> owner;
  CachingAllocator& allocator;
};

struct CountingUpstream : Upstream {
  void* allocate(std::size_t bytes, Stream) override {
    if (held + bytes > room) throw std::bad_alloc();
    held += bytes;
    return static_cast<char*>(std::aligned_alloc(256, bytes + 256)) + skew;
  }
  void deallocate(void* memory, std::size_t bytes) noexcept override {
    held -= bytes;
    std::free(static_cast<char*>(memory) - skew);
  }
  std::size_t available() const override { return room - held; }

  std::size_t held = 0, room = 8_MiB, skew = 0;
};

}  // namespace

TEST_CASE("a steady stream reuses its blocks without events or the driver") {
  Rig rig;
  void* first = rig.allocator.allocate(3_MiB);
  for (int step = 0; step < 100; ++step) {
    rig.device->launch(nullptr);
    rig.allocator.deallocate(first);
    REQUIRE(rig.allocator.allocate(3_MiB) == first);
  }
  CHECK(rig.allocator.statistics().driver_allocations == 1);
  CHECK(rig.device->records() == 0);
}

TEST_CASE("freed neighbours merge") {
  Rig rig;
  void* blocks[] = {rig.allocator.allocate(2_MiB), rig.allocator.allocate(2_MiB),
                    rig.allocator.allocate(2_MiB)};
  for (const int index : {0, 2, 1}) rig.allocator.deallocate(blocks[index]);
  CHECK(rig.allocator.allocate(6_MiB) == blocks[0]);
  CHECK(rig.allocator.statistics().reserved == 6_MiB);
}

TEST_CASE("under a limit of 12, 10 is freed and then 5 and 6 fit") {
  const std::size_t page = GENERATE(0_MiB, 2_MiB);
  const std::size_t unit = GENERATE(1_KiB, 1_MiB, 20_MiB);
  Rig rig({.page = page}, {.limit = 12 * unit});
  rig.allocator.deallocate(rig.allocator.allocate(10 * unit));
  rig.allocator.allocate(5 * unit);
  rig.allocator.allocate(6 * unit);
  CHECK(rig.allocator.statistics().peak_reserved <= 12 * unit);
  CHECK_THROWS_AS(rig.allocator.allocate(2 * unit), OutOfMemory);
}

TEST_CASE("an arena that grows between long-lived blocks leaves nothing behind") {
  const std::size_t page = GENERATE(0_MiB, 2_MiB);
  Rig rig({.page = page});
  rig.allocator.allocate(100_MiB, nullptr, Use::parameters);
  for (std::size_t arena = 100_MiB; arena < 700_MiB; arena += arena / 3) {
    void* block = rig.allocator.allocate(arena);
    rig.allocator.allocate(3_MiB);
    rig.device->launch(nullptr);
    rig.allocator.deallocate(block);
    const AllocatorStatistics statistics = rig.allocator.statistics();
    CHECK(statistics.peak_reserved <= 1.10 * statistics.peak_in_use);
  }
  CHECK(rig.device->device_waits() == 0);
}

TEST_CASE("a block freed behind slow work is not given to a new stream at the same address") {
  Rig rig;
  const bool seen_other_streams = GENERATE(false, true);
  if (seen_other_streams) rig.allocator.allocate(2_MiB);
  Stream stream = rig.device->create_stream();
  void* block = rig.allocator.allocate(400_MiB, stream);
  const auto slow = rig.device->launch(stream);
  rig.allocator.deallocate(block);
  rig.device->destroy_stream(stream);
  REQUIRE(rig.device->create_stream() == stream);

  CHECK(rig.allocator.allocate(400_MiB, stream) != block);
  CHECK_FALSE(rig.device->finished(slow));
  CHECK(rig.allocator.allocate(400_MiB, stream) == block);  // nothing else fits
  CHECK(rig.device->finished(slow));
}

TEST_CASE("streams used in turn share memory") {
  Rig rig;
  for (int turn = 0; turn < 1000; ++turn) {
    Stream stream = rig.device->create_stream();
    void* block = rig.allocator.allocate(8_MiB, stream);
    const auto work = rig.device->launch(stream);
    rig.allocator.deallocate(block);
    rig.device->finish(work);
    rig.device->destroy_stream(stream);
  }
  CHECK(rig.allocator.statistics().peak_reserved == 16_MiB);
  CHECK(rig.device->device_waits() == 0);
}

TEST_CASE("a busy stream doesn't hoard what others have finished with") {
  Rig rig;
  rig.allocator.allocate(2_MiB);
  std::vector<SimulatedDriver::Work> running;
  for (int turn = 0; turn < 200; ++turn) {
    Stream stream = rig.device->create_stream();
    void* block = rig.allocator.allocate(8_MiB, stream);
    running.push_back(rig.device->launch(stream));
    rig.allocator.deallocate(block);
    rig.device->destroy_stream(stream);
    if (running.size() < 4) continue;
    for (; !running.empty(); running.pop_back()) rig.device->finish(running.back());
  }
  CHECK(rig.allocator.statistics().peak_reserved == 2_MiB + 4 * 8_MiB);
}

TEST_CASE("after a fence, trimming doesn't wait for other streams") {
  Rig rig;
  const auto unrelated = rig.device->launch(rig.device->create_stream());
  void* block = rig.allocator.allocate(5_MiB);
  const auto own = rig.device->launch(nullptr);
  rig.allocator.deallocate(block);
  rig.allocator.fence(nullptr);
  rig.allocator.trim();
  CHECK(rig.device->used() == 0);
  CHECK(rig.device->finished(own));
  CHECK_FALSE(rig.device->finished(unrelated));
}

TEST_CASE("a graph's blocks stay until the graph goes") {
  Rig rig;
  Stream stream = rig.device->create_stream();
  void* input = rig.allocator.allocate(4_MiB, stream);
  void* weights = rig.allocator.allocate(4_MiB, stream);
  std::shared_ptr<void> held = rig.allocator.hold(weights);
  std::shared_ptr<void> graph = rig.allocator.capture(stream, [&] {
    rig.device->set_capturing(stream, true);
    rig.allocator.deallocate(rig.allocator.allocate(4_MiB, stream));
    rig.allocator.deallocate(input);
    CHECK_THROWS_AS(rig.allocator.allocate(1020_MiB, stream), OutOfMemory);
    rig.allocator.trim();
    rig.device->set_capturing(stream, false);
  });
  rig.allocator.deallocate(weights);
  rig.allocator.trim();
  CHECK(rig.device->used() == 12_MiB);
  graph.reset();
  CHECK(rig.allocator.statistics().in_use == 4_MiB);

  CHECK_THROWS_AS(rig.allocator.capture(stream, [] { throw DeviceError("the capture failed"); }),
                  DeviceError);
  rig.allocator.deallocate(rig.allocator.allocate(1_MiB, stream));
  CHECK(rig.allocator.statistics().in_use == 4_MiB);

  rig.owner.reset();
  CHECK(rig.device->backed(weights, 4_MiB));
}

TEST_CASE("running out of memory is explained, and leaves the allocator usable") {
  Rig rig({}, {.limit = 100_MiB});
  rig.allocator.allocate(10_MiB, nullptr, Use::parameters);
  rig.allocator.allocate(60_MiB, nullptr, Use::activations);
  CHECK_ERROR(rig.allocator.allocate(40_MiB), OutOfMemory,
              "40.0 MiB requested, 70.0 MiB in use, 0 B cached, limit 100.0 MiB, 954.0 MiB free of 1.0 GiB. "
              "Largest holders: activations 60.0 MiB, parameters 10.0 MiB. Raise the memory limit");
  CHECK_THROWS_AS(rig.allocator.allocate(SIZE_MAX), OutOfMemory);
  CHECK(rig.allocator.available() == 30_MiB);
  rig.device->set_foreign(944_MiB);
  CHECK(rig.allocator.available() == 10_MiB);
  CHECK_ERROR(rig.allocator.allocate(20_MiB), OutOfMemory, "Free memory there");
  rig.allocator.allocate(10_MiB);
}

TEST_CASE("misuse is refused or counted") {
  Rig rig;
  int stranger = 0;
  void* block = rig.allocator.allocate(0);
  CHECK(rig.allocator.allocate(0) != block);
  for (void* address : {block, block, static_cast<void*>(&stranger), static_cast<void*>(nullptr)}) {
    rig.allocator.deallocate(address);
  }
  CHECK(rig.allocator.statistics().invalid_frees == 2);
  CHECK(rig.allocator.statistics().blocks == 1);
  CHECK_ERROR(rig.allocator.hold(block), InvalidArgument, "not a block in use");
  CHECK_ERROR(rig.allocator.record_stream(&stranger, nullptr), InvalidArgument, "not a block in use");
  CHECK_ERROR(CachingAllocator(nullptr), InvalidArgument, "needs a driver");
}

TEST_CASE("without caching each block is an allocation of its exact size") {
  Rig rig({}, {.caching = false});
  void* block = rig.allocator.allocate(1001);
  CHECK(rig.device->used() == 1001);
  const auto work = rig.device->launch(nullptr);
  rig.allocator.deallocate(block);
  CHECK(rig.device->finished(work));
  CHECK(rig.device->used() == 0);
}

TEST_CASE("memory can come from the host program's allocator") {
  const auto upstream = std::make_shared<CountingUpstream>();
  CachingAllocator allocator(make_host_driver(), {.upstream = upstream});
  void* block = allocator.allocate(5_MiB);
  std::memset(block, 1, 5_MiB);
  CHECK(upstream->held == 5_MiB);
  CHECK(allocator.available() == 3_MiB);
  CHECK_ERROR(allocator.allocate(4_MiB), OutOfMemory, "upstream");
  allocator.deallocate(block);
  allocator.deallocate(allocator.allocate(7_MiB));
  allocator.trim();
  CHECK(upstream->held == 0);
  upstream->skew = 16;
  CHECK_ERROR(allocator.allocate(1), InvalidArgument, "256 bytes");
  CHECK(upstream->held == 0);
}

TEST_CASE("host memory follows small loads closely and keeps its contents through a trim") {
  CachingAllocator allocator(make_host_driver());
  std::vector<char*> kept;
  for (std::size_t arena = 200_KiB; arena < 4_MiB; arena *= 2) {
    void* block = std::memset(allocator.allocate(arena), 0, arena);
    kept.push_back(static_cast<char*>(std::memset(allocator.allocate(5000), 7, 5000)));
    allocator.deallocate(block);
    CHECK(allocator.statistics().reserved <= 1.10 * allocator.statistics().peak_in_use);
  }
  allocator.trim();
  CHECK(allocator.statistics().reserved < 1_MiB);
  for (const char* block : kept) CHECK(std::count(block, block + 5000, 7) == 5000);
  CHECK_ERROR(allocator.allocate(std::size_t{1} << 50U), OutOfMemory, "on the host");
}
