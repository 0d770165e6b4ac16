#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "device.hpp"

namespace trainer::internal::cuda {

/// An arena may hand memory out again as soon as it is dropped, which is right only for work on one stream.
/// This one keeps all that it hands out until it is told to let go.
class HoldingArena final : public Arena {
 public:
  explicit HoldingArena(Arena& source) : source_(source) {}

  bool planning() const override { return source_.planning(); }
  std::shared_ptr<void> take_bytes(std::size_t bytes, Use use) override {
    return held_.emplace_back(source_.take_bytes(bytes, use));
  }
  void release() { held_.clear(); }

 private:
  Arena& source_;
  std::vector<std::shared_ptr<void>> held_;
};

/// Up to max_lanes queues that run side by side, from what the device's stream has been given so far until
/// join(). The first is that stream itself. Their temporaries last until then too.
class Fork {
 public:
  Fork(const Device& device, Arena& arena, int lanes) : device_(device), arena_(arena), lanes_(lanes) {
    for (int lane = 1; lane < lanes_; ++lane) device_.order((*this)[0], (*this)[lane]);
  }

  Queue operator[](int lane) { return {arena_, lane == 0 ? device_.stream : device_.lanes[lane - 1]}; }

  /// Makes each wait for what `other` has been given so far.
  void wait_for(const Queue& other) {
    for (int lane = 0; lane < lanes_; ++lane) device_.order(other, (*this)[lane]);
  }

  void join() {
    for (int lane = 1; lane < lanes_; ++lane) device_.order((*this)[lane], (*this)[0]);
    arena_.release();
  }

 private:
  const Device& device_;
  HoldingArena arena_;
  int lanes_;
};

/// For work that uses the side stream or a Fork. If it fails halfway, its memory goes back, so the device's
/// stream must first be made to wait for the others.
template <class Work>
void joining_on_failure(const Device& device, const Arena& arena, Work work) try {
  work();
} catch (...) {
  // These fail for a stream that a capture hasn't reached, and then nothing has run.
  const auto join = [&](cudaStream_t other) {
    if (cudaEventRecord(device.marker, other) != cudaSuccess ||
        cudaStreamWaitEvent(device.stream, device.marker, 0) != cudaSuccess)
      static_cast<void>(cudaGetLastError());
  };
  if (!arena.planning()) {
    join(device.side);
    std::ranges::for_each(device.lanes, join);
  }
  throw;
}

}  // namespace trainer::internal::cuda
