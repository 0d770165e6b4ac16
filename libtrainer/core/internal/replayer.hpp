#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "internal/graph_cache.hpp"

namespace trainer::internal {

/// Replays calls that repeat as graphs, since a small pass takes longer to launch than to run. A framework's
/// caching allocator hands out the same addresses in every step, so most calls of a training loop do repeat.
class Replayer {
 public:
  /// All of a call that a graph would freeze.
  using Key = std::vector<std::uint64_t>;
  /// As Backend::capture.
  using Capture = std::function<std::unique_ptr<Graph>(const std::function<void()>&)>;

  explicit Replayer(Capture capture) : capture_(std::move(capture)) {}

  /// Queues `work`, or the graph that it made for the same key. The first call with a key always runs
  /// directly, so that libraries load what they need. The stream must not be under capture.
  void run(Key key, const std::function<void()>& work);

 private:
  struct Call {
    std::uint64_t runs = 0;
    std::uint64_t capture_after = 1;  ///< Runs.
    std::uint64_t used_at = 0;
    bool was_captured = false;
  };

  void forget_rare_calls();

  Capture capture_;
  std::map<Key, Call> calls_;
  GraphCache graphs_;  ///< By the address of a Call.
  std::uint64_t clock_ = 0;
};

}  // namespace trainer::internal
