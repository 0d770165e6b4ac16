#include "rnn/memory_plan.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <utility>

namespace trainer::c {
namespace {

constexpr std::size_t alignment = 256;

constexpr std::size_t padded(std::size_t bytes) {
  return (std::max<std::size_t>(bytes, 1) + alignment - 1) / alignment * alignment;
}

}  // namespace

std::shared_ptr<void> MemoryPlanner::take_bytes(std::size_t bytes, Use /*use*/) {
  // Each has its own address, outside the space of any process, so a plan that touches memory faults at once.
  const std::uintptr_t address = (std::uintptr_t{1} << 62U) + buffers_.size() * alignment;
  auto* const made_up = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  buffers_.push_back({padded(bytes), ++clock_, 0});
  return {made_up, [this, index = buffers_.size() - 1](void*) { buffers_[index].returned = ++clock_; }};
}

MemoryPlan MemoryPlanner::plan() const {
  MemoryPlan plan{.places = std::vector<MemoryPlan::Place>(buffers_.size())};
  std::vector<std::size_t> in_reserve, in_workspace, temporaries;  // buffers, the first two by offset
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const Lifetime& buffer = buffers_[index];
    if (buffer.taken > forward_end_ || buffer.returned < forward_end_) {
      temporaries.push_back(index);
      continue;
    }
    plan.places[index] = {true, plan.reserve_bytes, buffer.bytes};
    plan.reserve_bytes += buffer.bytes;
    in_reserve.push_back(index);
  }

  const auto first_fit = [&](const std::vector<std::size_t>& placed, const Lifetime& buffer) {
    std::size_t offset = 0;
    for (const std::size_t other : placed) {
      if (buffers_[other].returned < buffer.taken || buffers_[other].taken > buffer.returned) continue;
      if (plan.places[other].offset >= offset + buffer.bytes) break;
      offset = std::max(offset, plan.places[other].offset + plan.places[other].bytes);
    }
    return offset;
  };
  // The largest go first, and the small ones fill the gaps.
  std::ranges::sort(temporaries, std::greater(),
                    [&](std::size_t index) { return std::pair(buffers_[index].bytes, index); });
  for (const std::size_t index : temporaries) {
    const Lifetime& buffer = buffers_[index];
    MemoryPlan::Place& place = plan.places[index] = {true, first_fit(in_reserve, buffer), buffer.bytes};
    if (place.offset + place.bytes > plan.reserve_bytes) {
      place = {false, first_fit(in_workspace, buffer), buffer.bytes};
      plan.workspace_bytes = std::max(plan.workspace_bytes, place.offset + place.bytes);
    }
    std::vector<std::size_t>& placed = place.in_reserve ? in_reserve : in_workspace;
    const auto offset_of = [&](std::size_t other) { return plan.places[other].offset; };
    placed.insert(std::ranges::upper_bound(placed, place.offset, {}, offset_of), index);
  }
  return plan;
}

std::shared_ptr<void> PlannedArena::take_bytes(std::size_t bytes, Use /*use*/) {
  if (next_ == plan_.places.size() || plan_.places[next_].bytes != padded(bytes)) {
    throw std::logic_error("a recurrent engine took other buffers than it had planned");
  }
  const MemoryPlan::Place& place = plan_.places[next_++];
  return {std::shared_ptr<void>(), (place.in_reserve ? reserve_ : workspace_) + place.offset};
}

}  // namespace trainer::c
