#include "internal/replayer.hpp"

#include <cstddef>
#include <memory>
#include <utility>

namespace trainer::internal {
namespace {

constexpr std::size_t max_calls = 1024;
constexpr std::uint64_t idle_calls = 10000;

}  // namespace

void Replayer::run(Key key, const std::function<void()>& work) {
  if (calls_.size() >= max_calls) forget_rare_calls();
  Call& call = calls_[std::move(key)];
  call.used_at = ++clock_;
  Graph* graph = graphs_.find(&call);
  if (graph == nullptr && call.runs >= call.capture_after && graphs_.make_room()) {
    if (std::unique_ptr<Graph> captured = capture_(work)) {
      graph = graphs_.insert(&call, std::move(captured));
      call.was_captured = true;
    } else {
      call.capture_after = 4 * call.runs;
    }
  }
  graph != nullptr ? graph->launch() : work();
  ++call.runs;
}

// A graph stays until it has long been idle. Otherwise calls that seldom repeat would be captured without
// end.
void Replayer::forget_rare_calls() {
  std::erase_if(calls_, [this](const auto& entry) {
    const Call& call = entry.second;
    if (call.was_captured && clock_ - call.used_at < idle_calls) return false;
    graphs_.erase(&call);
    return true;
  });
}

}  // namespace trainer::internal
