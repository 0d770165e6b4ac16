#pragma once

#include <cstdint>
#include <string>

namespace trainer::internal {

/// How many threads can run at once: the calling thread's affinity, capped by its container's CPU quota.
int usable_processors();

/// The tightest CPU quota of the process's control group and those above it, in processors rounded up; 0
/// for none. `root` stands before /proc and /sys.
int processor_quota(const std::string& root = "");

/// The one that the calling thread runs on; negative if that is unknown.
int current_processor();

/// If the calling thread runs on this processor, moves it to another that it may use. Its affinity stays.
void leave_processor(int processor);

/// Tells the processor that the thread is in a short wait for another.
void pause_processor();

/// While it lives, the thread rounds to nearest, traps nothing and takes denormal numbers for zero. They
/// cost up to a hundred times a normal operation, and decaying states and moments are full of them.
class FastFloatMode {
 public:
  FastFloatMode() noexcept;
  FastFloatMode(const FastFloatMode&) = delete;
  FastFloatMode& operator=(const FastFloatMode&) = delete;
  ~FastFloatMode();

 private:
  std::uint64_t callers_mode_;
};

}  // namespace trainer::internal
