#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "internal/backend.hpp"

namespace trainer::internal {

/// A context's graphs, by the address of the plan that each was captured from.
class GraphCache {
 public:
  /// Null on a miss.
  Graph* find(const void* plan) {
    ++clock_;
    const auto entry = std::ranges::find(entries_, plan, &Entry::plan);
    if (entry == entries_.end()) return nullptr;
    entry->used_at = clock_;
    return entry->graph.get();
  }

  /// Whether insert() may be called. A full cache gives up only a graph that has long been idle: capturing
  /// costs many steps' time, so shapes that take turns must not evict each other.
  bool make_room() {
    if (entries_.size() < capacity) return true;
    const auto oldest = std::ranges::min_element(entries_, {}, &Entry::used_at);
    if (clock_ - oldest->used_at < idle_runs) return false;
    entries_.erase(oldest);
    return true;
  }

  Graph* insert(const void* plan, std::unique_ptr<Graph> graph) {
    entries_.push_back({plan, std::move(graph), clock_});
    return entries_.back().graph.get();
  }
  void erase(const void* plan) {
    std::erase_if(entries_, [plan](const Entry& entry) { return entry.plan == plan; });
  }
  void clear() { entries_.clear(); }
  std::size_t size() const { return entries_.size(); }

 private:
  static constexpr std::size_t capacity = 64;
  static constexpr std::uint64_t idle_runs = 10000;

  struct Entry {
    const void* plan;
    std::unique_ptr<Graph> graph;
    std::uint64_t used_at;
  };

  std::vector<Entry> entries_;
  std::uint64_t clock_ = 0;
};

}  // namespace trainer::internal
