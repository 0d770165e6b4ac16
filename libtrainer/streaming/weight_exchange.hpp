#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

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
  void publish(std::size_t size, const std::function<void(float*)>& fill);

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
