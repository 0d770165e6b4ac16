#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include <trainer/detail/messages.hpp>

namespace trainer::internal {

/// Hands whole sets of weights to any number of readers. A reader takes two atomic additions and never
/// retries, and the writer never waits for one: it fills a copy that nobody reads, or makes another.
class WeightExchange {
 public:
  /// The weights that were newest when it was made, unchanged while it lives.
  class Lease {
   public:
    explicit Lease(WeightExchange& exchange)
        : exchange_(exchange),
          copy_(exchange.newest_.fetch_add(max_copies, std::memory_order_acquire) % max_copies) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { exchange_.copies_[copy_].readers.fetch_sub(max_copies, std::memory_order_release); }

    float* weights() const { return exchange_.copies_[copy_].weights; }

   private:
    WeightExchange& exchange_;
    std::uint64_t copy_;
  };

  /// Has `fill` write `size` floats, the same number each time, and makes them the newest. If it throws,
  /// nothing changes. No lease may be taken before the first call.
  void publish(std::size_t size, const std::function<void(float*)>& fill) {
    const std::lock_guard lock(writer_);
    const std::uint64_t current = newest_ % max_copies;
    const auto in_use = [&](std::uint64_t index) {
      return copies_[index].weights != nullptr && (index == current || copies_[index].readers != 0);
    };
    std::uint64_t index = 0;
    while (index < max_copies && in_use(index)) ++index;
    require<Error>(index != max_copies, "running predictors still read ", max_copies,
                   " earlier sets of weights; update again when some have returned");

    Copy& copy = copies_[index];
    if (copy.weights == nullptr) {
      constexpr std::size_t line = 64;
      std::size_t room = size * sizeof(float) + line;
      copy.memory = std::make_unique<float[]>(room / sizeof(float));
      void* start = copy.memory.get();
      copy.weights = static_cast<float*>(std::align(line, size * sizeof(float), start, room));
    }
    fill(copy.weights);
    const std::uint64_t replaced = newest_.exchange(index);
    copies_[current].readers += replaced - current;
  }

 private:
  static constexpr std::uint64_t max_copies = 256;

  struct Copy {
    std::unique_ptr<float[]> memory;
    float* weights = nullptr;
    /// Leases begun less leases ended, times max_copies. Those begun are added only when it is replaced.
    std::atomic<std::uint64_t> readers = 0;
  };

  /// The newest copy's index, plus max_copies for each lease begun on it.
  std::atomic<std::uint64_t> newest_ = 0;
  std::array<Copy, max_copies> copies_;
  std::mutex writer_;
};

}  // namespace trainer::internal
