#pragma once

#include <optional>

#include "check.hpp"
#include "internal/threads.hpp"

namespace trainer::internal::cuda {

/// A DeviceGuard for the whole of an object's destruction, which may come on any thread, and while another
/// captures a graph. Make it the first member, so that it outlasts the others, and have the destructor call
/// begin().
class Teardown {
 public:
  void begin(int ordinal) noexcept {
    whole_.emplace();
    try {
      guard_.emplace(ordinal);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // CUDA has failed or shut down, or this is a forked child. Either way, no call that follows has any
      // effect.
    }
  }

 private:
  std::optional<NoCancellation> whole_;
  std::optional<DeviceGuard> guard_;
};

}  // namespace trainer::internal::cuda
