#include <atomic>
#include <cmath>
#include <cstring>
#include <random>
#include <thread>

#include "support/simulated_driver.hpp"
#include "support/test.hpp"

using namespace trainer;
using test::SimulatedDriver;

namespace {

struct Setup {
  SimulatedDriver::Options device;
  AllocatorOptions allocator;
};

const Setup setups[] = {
    {{.total = 256_MiB}, {}},
    {{.total = 256_MiB}, {.limit = 101_MiB}},
    {{.total = 256_MiB, .page = 0}, {}},
    {{.total = 256_MiB, .page = 0, .shared_with_host = true}, {.limit = 100_MiB}},
    {{.total = 128_MiB}, {.caching = false}},
};

/// Makes random calls, and keeps its own account of which bytes are in use and what work may touch them.
class Exerciser {
 public:
  Exerciser(const Setup& setup, unsigned seed)
      : setup_(setup), device_(std::make_shared<SimulatedDriver>(setup.device)), random_(seed) {
    for (std::size_t count = 1 + seed % 4; count > 0; --count) streams_.push_back(device_->create_stream());
    device_->on_release = [this](const void* first, std::size_t bytes) {
      check_unused(first, bytes, nullptr);
    };
    allocator_ = std::make_unique<CachingAllocator>(device_, setup.allocator);
  }

  SimulatedDriver& device() { return *device_; }

  void run(int steps) {
    for (int step = 0; step < steps; ++step) {
      const std::size_t choice = pick(100);
      if (choice < 42) {
        allocate(static_cast<std::size_t>(std::exp2(pick(2500) / 100.0)), choice == 0);
      } else if (choice < 80) {
        if (!live_.empty()) free(pick(live_.size()));
      } else if (choice < 92) {
        if (!freed_.empty()) device_->finish(freed_[pick(freed_.size())].work);
      } else if (choice < 98) {
        replace_stream(streams_[pick(streams_.size())]);
      } else {
        allocator_->trim();
      }
      check_accounts();
    }
  }

  /// Frees all, and returns what went wrong.
  std::vector<std::string> finish() {
    device_->fail_request(0);
    while (!live_.empty()) free(0);
    allocator_->trim();
    check_accounts();
    expect(device_->used() == 0, "a trim left memory behind");
    allocate(0, true);
    free(0);
    allocator_.reset();
    expect(device_->empty(), "something leaked");
    for (const std::string& fault : device_->faults()) faults_.push_back(fault);
    return faults_;
  }

 private:
  struct Span {
    void* first;
    std::size_t bytes;
    Stream stream;
    SimulatedDriver::Work work;
  };

  std::size_t pick(std::size_t count) { return random_() % count; }
  void expect(bool rule, const char* fault) {
    if (!rule) faults_.emplace_back(fault);
  }

  void allocate(std::size_t bytes, bool all_that_is_available) {
    Stream stream = streams_[pick(streams_.size())];
    const bool must_fit =
        !device_->failure_pending() && (all_that_is_available || bytes <= allocator_->available());
    if (all_that_is_available) bytes = allocator_->available();
    try {
      void* block = allocator_->allocate(bytes, stream, static_cast<Use>(pick(use_count)));
      expect(reinterpret_cast<std::uintptr_t>(block) % 256 == 0, "a block is misaligned");
      check_unused(block, bytes, setup_.device.shared_with_host ? nullptr : stream);
      live_.push_back({block, bytes, stream});
    } catch (const OutOfMemory&) {
      expect(!must_fit || bytes == 0, "what was available was refused");
    }
  }

  void free(std::size_t index) {
    const Span block = live_[index];
    live_.erase(live_.begin() + index);
    expect(device_->backed(block.first, block.bytes), "a block has no memory behind it");
    freed_.push_back({block.first, block.bytes, block.stream, device_->launch(block.stream)});
    if (pick(5) == 0) {
      Stream other = streams_[pick(streams_.size())];
      allocator_->record_stream(block.first, other);
      freed_.push_back({block.first, block.bytes, other, device_->launch(other)});
    }
    allocator_->deallocate(block.first);
  }

  void replace_stream(Stream& stream) {
    if (pick(4) != 0) return;
    for (std::size_t index = live_.size(); index-- > 0;) {
      if (live_[index].stream == stream) free(index);
    }
    device_->destroy_stream(stream);
    stream = device_->create_stream();
  }

  // Only work on the stream `ordered` may still be running on these bytes.
  void check_unused(const void* first, std::size_t bytes, Stream ordered) {
    const auto overlaps = [&](const Span& other) {
      const auto own = reinterpret_cast<std::uintptr_t>(first),
                 its = reinterpret_cast<std::uintptr_t>(other.first);
      return own < its + other.bytes && its < own + bytes;
    };
    expect(std::none_of(live_.begin(), live_.end(), overlaps), "a block in use was given away");
    std::erase_if(freed_, [&](const Span& span) { return device_->finished(span.work); });
    for (const Span& span : freed_) {
      const bool in_order = ordered != nullptr && span.work.stream == device_->stream_id(ordered);
      expect(in_order || !overlaps(span), "memory was reused early");
    }
  }

  void check_accounts() {
    const AllocatorStatistics statistics = allocator_->statistics();
    std::size_t live = 0, by_use = 0;
    for (const Span& span : live_) live += span.bytes;
    for (const std::size_t bytes : statistics.by_use) by_use += bytes;
    expect(statistics.in_use == live && by_use == live && statistics.blocks == live_.size(),
           "miscounted blocks");
    expect(statistics.reserved == device_->used(), "miscounted what is reserved");
    expect(statistics.limit == 0 || statistics.peak_reserved <= statistics.limit, "passed the limit");
  }

  Setup setup_;
  std::shared_ptr<SimulatedDriver> device_;
  std::mt19937 random_;
  std::vector<Stream> streams_;
  std::vector<Span> live_, freed_;
  std::vector<std::string> faults_;
  std::unique_ptr<CachingAllocator> allocator_;
};

}  // namespace

TEST_CASE("random use never overlaps, reuses early or miscounts") {
  const int setup = GENERATE(range(0, 5));
  const unsigned seed = GENERATE(range(0U, 12U));
  CAPTURE(setup, seed);
  Exerciser exerciser(setups[setup], seed);
  exerciser.run(2000);
  test::check_none(exerciser.finish());
}

TEST_CASE("whichever request to the driver fails, nothing leaks and the allocator goes on") {
  const int setup = GENERATE(range(0, 5));
  std::size_t nth = 1;
  for (bool reached = true; reached; ++nth) {
    CAPTURE(setup, nth);
    Exerciser exerciser(setups[setup], 2);
    exerciser.device().fail_request(nth);
    exerciser.run(250);
    reached = !exerciser.device().failure_pending();
    test::check_none(exerciser.finish());
  }
  CHECK(nth > 20);
}

TEST_CASE("tensors of changing lengths keep the reserve within 1.2 times the peak, and settle") {
  CachingAllocator allocator(std::make_shared<SimulatedDriver>(SimulatedDriver::Options{.total = 8_GiB}));
  allocator.allocate(350_MiB, nullptr, Use::parameters);
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  std::size_t warm = 0;
  for (int step = 0; step < 10000; ++step) {
    if (step == 5000) warm = allocator.statistics().driver_allocations;
    const std::size_t row = (11 + random() % 490) * 64_KiB;
    std::vector<void*> saved;
    for (int layer = 0; layer < 4; ++layer) {
      void* workspace = allocator.allocate(4 * row);
      saved.push_back(allocator.allocate(row));
      saved.push_back(allocator.allocate(5 * row));
      allocator.deallocate(workspace);
    }
    for (; !saved.empty(); saved.pop_back()) {
      void* gradient = allocator.allocate(2 * row);
      allocator.deallocate(saved.back());
      allocator.deallocate(gradient);
    }
  }
  const AllocatorStatistics statistics = allocator.statistics();
  CHECK(statistics.peak_reserved <= 1.20 * statistics.peak_in_use);
  CHECK(statistics.driver_allocations == warm);
}

TEST_CASE("threads share an allocator") {
  const auto device = std::make_shared<SimulatedDriver>();
  CachingAllocator on_device(device), on_host(make_host_driver());
  std::atomic<int> damaged = 0;
  const auto work = [&](int mark) {
    std::mt19937 random(mark);
    for (int round = 0; round < 500; ++round) {
      const std::size_t bytes = 1 + random() % 20000;
      Stream stream = device->create_stream();
      void* remote = on_device.allocate(bytes * 1000, stream);
      const auto* local = static_cast<char*>(std::memset(on_host.allocate(bytes), mark, bytes));
      device->launch(stream);
      if (round % 100 == mark) on_device.trim(), on_host.trim();
      std::this_thread::yield();
      damaged += !device->backed(remote, bytes * 1000) || local[0] != mark || local[bytes - 1] != mark;
      on_device.deallocate(remote);
      on_host.deallocate(const_cast<char*>(local));
      device->destroy_stream(stream);
    }
  };
  {
    const std::jthread threads[] = {std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)};
  }
  on_device.trim();
  CHECK(damaged == 0);
  CHECK(device->used() == 0);
  CHECK(on_host.statistics().in_use == 0);
  test::check_none(device->faults());
}
