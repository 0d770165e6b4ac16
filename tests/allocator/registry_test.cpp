#include <atomic>

#include "support/simulated_driver.hpp"
#include "support/test.hpp"

#include <random>

#include <trainer/handle_registry.hpp>

using namespace trainer;
using test::SimulatedDriver;

namespace {

/// A vendor's library whose handles take 64 MiB of a simulated device. Every handle must be destroyed once,
/// and none may serve two threads or two streams at a time.
struct Library {
  struct Handle {
    void* memory = nullptr;
    Stream stream = nullptr;
    SimulatedDriver::Work last_work;
    std::atomic<int> users = 0;
    int destroyed = 0;
  };

  explicit Library(std::size_t cap, bool serves_graphs = false) {
    const auto create = [this]() -> void* {
      void* memory = device->allocate(64_MiB);
      if (memory == nullptr) throw OutOfMemory("no room for a handle");
      const std::lock_guard lock(mutex);
      handles.emplace_back().memory = memory;
      return &handles.back();
    };
    const auto bind = [this](void* handle, Stream stream) {
      if (device->refuses()) throw DeviceError("the stream can't be set");
      static_cast<Handle*>(handle)->stream = stream;
    };
    const auto destroy = [this](void* any) {
      auto& handle = *static_cast<Handle*>(any);
      misuses += !device->finished(handle.last_work) || handle.users != 0;
      ++handle.destroyed;
      device->deallocate(handle.memory, 64_MiB);
    };
    registry = std::make_unique<HandleRegistry>(
        device, HandleKind{"simulated", cap, serves_graphs, create, bind, destroy});
  }
  ~Library() {  // NOLINT(bugprone-exception-escape)
    registry.reset();
    for (const Handle& handle : handles) CHECK(handle.destroyed == 1);
    CHECK(misuses == 0);
    CHECK(device->empty());
    test::check_none(device->faults());
  }

  SimulatedDriver::Work product(Stream stream, CachingAllocator* cache = nullptr) {
    const HandleRegistry::Lease lease = registry->lease(stream, cache);
    auto& handle = *static_cast<Handle*>(lease.get());
    misuses += ++handle.users != 1 || handle.stream != stream;
    std::this_thread::yield();
    const SimulatedDriver::Work work = device->launch(stream);
    misuses += handle.last_work.stream != work.stream && !device->finished(handle.last_work);
    handle.last_work = work;
    --handle.users;
    return work;
  }

  std::shared_ptr<SimulatedDriver> device = std::make_shared<SimulatedDriver>();
  std::mutex mutex;
  std::deque<Handle> handles;
  std::atomic<int> misuses = 0;
  std::unique_ptr<HandleRegistry> registry;
};

}  // namespace

TEST_CASE("a stream keeps one handle and never waits for itself") {
  Library library(4);
  const auto first = library.product(nullptr);
  for (int i = 0; i < 10; ++i) library.product(nullptr);
  CHECK(library.handles.size() == 1);
  CHECK_FALSE(library.device->finished(first));
}

TEST_CASE("64 streams in turn share one handle if each finishes, and the cap's worth if none does") {
  const bool finishes = GENERATE(true, false);
  Library library(4);
  for (int i = 0; i < 64; ++i) {
    Stream stream = library.device->create_stream();
    const auto work = library.product(stream);
    if (finishes) library.device->finish(work);
    library.device->destroy_stream(stream);
  }
  CHECK(library.handles.size() == (finishes ? 1 : 4));
  library.registry->trim();
  CHECK(library.device->used() == 0);
}

TEST_CASE("a handle that serves graphs stays with its stream until that retires") {
  Library library(4, true);
  library.device->finish(library.product(nullptr));
  for (int i = 0; i < 200; ++i) {
    Stream stream = library.device->create_stream();
    library.device->finish(library.product(stream));
    library.registry->retire(stream);
    library.device->destroy_stream(stream);
  }
  library.registry->trim();
  CHECK(library.handles.size() == 2);
  CHECK(library.registry->size() == 2);
}

TEST_CASE("a capturing stream gets a handle that exists, and no event") {
  Library library(4);
  library.product(nullptr);
  Stream stream = library.device->create_stream();
  library.device->set_capturing(stream, true);
  library.product(stream);
  library.device->set_capturing(stream, false);
  library.device->synchronize();
  CHECK(library.handles.size() == 1);
  CHECK(library.device->records() == 1);
}

TEST_CASE("1,000 short-lived threads stay within the cap") {
  Library library(3);
  for (int wave = 0; wave < 125; ++wave) {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        Stream stream = library.device->create_stream();
        library.product(stream);
        library.device->destroy_stream(stream);
      });
    }
  }
  CHECK(library.handles.size() <= 3);
}

TEST_CASE("a thread that holds every handle gets an error, not a deadlock") {
  Library library(2);
  const auto first = library.registry->lease(nullptr), second = library.registry->lease(nullptr);
  CHECK(first.get() != second.get());
  CHECK_ERROR(library.registry->lease(nullptr), Unavailable, "all 2 simulated handles are leased");
  library.registry->trim();
  CHECK(library.registry->size() == 2);
}

TEST_CASE("the cache gives way to a new handle") {
  Library library(2);
  CachingAllocator cache(library.device);
  cache.deallocate(cache.allocate(cache.available()));
  CHECK_THROWS_AS(library.product(nullptr), OutOfMemory);
  library.product(nullptr, &cache);
  CHECK(cache.statistics().reserved == 0);
}

TEST_CASE("whichever event, handle or binding fails, nothing leaks and the next lease works") {
  const unsigned seed = GENERATE(1U, 2U, 3U);
  std::size_t nth = 1;
  for (bool reached = true; reached; ++nth) {
    CAPTURE(seed, nth);
    Library library(3, seed == 3);
    std::mt19937 random(seed);
    std::vector<Stream> streams(5);
    for (Stream& stream : streams) stream = library.device->create_stream();
    library.device->fail_request(nth);
    int failures = 0;
    for (int step = 0; step < 40; ++step) {
      try {
        const auto work = library.product(streams[random() % streams.size()]);
        if (random() % 3 == 0) library.device->finish(work);
      } catch (const Error&) {
        ++failures;
      }
      if (random() % 8 == 0) library.registry->trim();
      if (random() % 8 == 0) library.registry->retire(streams[random() % streams.size()]);
    }
    reached = !library.device->failure_pending();
    CHECK(failures == (reached ? 1 : 0));
    CHECK(library.registry->size() <= 3);
  }
  CHECK(nth > 40);
}
