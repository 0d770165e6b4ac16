#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace trainer::internal {

/// Numbers to be added up over all ranks, in place.
struct Segment {
  void* data;
  std::size_t count;
  bool doubles = false;  ///< Or else floats.

  std::size_t bytes() const { return count * (doubles ? sizeof(double) : sizeof(float)); }
};

/// Collective calls on host memory. All ranks make the same ones in the same order, one at a time. A failure
/// throws IoError.
class Communicator {
 public:
  struct Place {
    int rank;
    int size;
    int local_rank;
    int local_size;
  };

  virtual ~Communicator() = default;

  virtual Place place() const = 0;
  /// Whether any thread may make calls, even while the host program makes its own.
  virtual bool allows_threads() const = 0;
  virtual void sum(const Segment& segment) = 0;
  /// From rank 0.
  virtual void broadcast(void* data, std::size_t bytes) = 0;
  /// `all` receives `bytes` from each rank.
  virtual void gather(const void* own, std::size_t bytes, void* all) = 0;
};

/// Adds up one step's segments, which lie in the device's memory, while later ones are still being computed.
/// Call it within Backend::with_device.
class GradientReducer {
 public:
  virtual ~GradientReducer() = default;

  /// What carries the sums, with the reason if a choice was forced.
  virtual std::string description() const = 0;
  /// The work queued so far completes this segment. Each step announces all of them, in order; a graph may
  /// capture the call and replay it.
  virtual void ready(std::size_t index, const Segment& segment) = 0;
  /// Work queued after this sees the sums. Never within a graph.
  virtual void finish(std::span<const Segment> segments) = 0;
};

}  // namespace trainer::internal
