#include "rnn/memory_plan.hpp"

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>

namespace trainer::c {

using internal::PlannedBuffer;

MemoryPlan plan_memory(std::span<const PlannedBuffer> after_forward, std::span<const PlannedBuffer> buffers) {
  std::vector<MemoryPlan::Place> places(buffers.size());
  internal::Packing reserve(buffers), workspace(buffers);
  std::vector<std::size_t> temporaries;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (index < after_forward.size() && after_forward[index].returned == PlannedBuffer::still_held) {
      places[index] = {true, reserve.place(index, reserve.extent()), buffers[index].size};
    } else {
      temporaries.push_back(index);
    }
  }

  // The largest go first, and the small ones fill the gaps.
  std::ranges::sort(temporaries, std::greater(),
                    [&](std::size_t index) { return std::pair(buffers[index].size, index); });
  for (const std::size_t index : temporaries) {
    const bool in_reserve = reserve.first_fit(index) + buffers[index].size <= reserve.extent();
    internal::Packing& block = in_reserve ? reserve : workspace;
    places[index] = {in_reserve, block.place(index, block.first_fit(index)), buffers[index].size};
  }
  return {std::move(places), reserve.extent(), workspace.extent()};
}

std::shared_ptr<void> PlannedArena::take_bytes(std::size_t bytes, Use /*use*/) {
  if (next_ == plan_.places.size() || plan_.places[next_].bytes != internal::StepArena::padded(bytes)) {
    throw std::logic_error("a recurrent engine took other buffers than it had planned");
  }
  const MemoryPlan::Place& place = plan_.places[next_++];
  return {std::shared_ptr<void>(), (place.in_reserve ? reserve_ : workspace_) + place.offset};
}

}  // namespace trainer::c
