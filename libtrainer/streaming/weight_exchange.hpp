#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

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

    float* weights() const { return reinterpret_cast<float*>(exchange_.copies_[copy_].lines.data()); }

   private:
    WeightExchange& exchange_;
    std::uint64_t copy_;
  };

  /// Makes a copy of them the newest. If it throws, nothing changes. No lease may be taken before the first
  /// call.
  void publish(std::span<const float> weights) {
    const std::lock_guard lock(writer_);
    const std::uint64_t current = newest_ % max_copies;
    std::uint64_t index = 0;
    while (index < max_copies && (index == current || copies_[index].readers != 0)) ++index;
    require<Error>(index != max_copies, "running predictors still read ", max_copies,
                   " earlier sets of weights; update again when some have returned");

    std::vector<CacheLine>& lines = copies_[index].lines;
    lines.resize(weights.size_bytes() / sizeof(CacheLine) + 1);
    std::ranges::copy(weights, reinterpret_cast<float*>(lines.data()));
    const std::uint64_t replaced = newest_.exchange(index);
    copies_[current].readers += replaced - current;
  }

 private:
  static constexpr std::uint64_t max_copies = 256;

  struct alignas(64) CacheLine : std::array<float, 16> {};

  struct Copy {
    std::vector<CacheLine> lines;
    /// Leases begun less leases ended, times max_copies. Those begun are added only when it is replaced.
    std::atomic<std::uint64_t> readers = 0;
  };

  /// The newest copy's index, plus max_copies for each lease begun on it.
  std::atomic<std::uint64_t> newest_ = 0;
  std::array<Copy, max_copies> copies_;
  std::mutex writer_;
};

}  // namespace trainer::internal
