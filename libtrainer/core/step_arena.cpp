#include "internal/step_arena.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include <trainer/detail/messages.hpp>

namespace trainer::internal {

/// A buffer of a plan. Time is counted in requests, and this one's index is when it was taken.
struct PlannedBuffer {
  std::size_t size;
  std::size_t returned = std::numeric_limits<std::size_t>::max();
};

namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t unbounded = std::numeric_limits<std::size_t>::max();
constexpr std::size_t max_placed_by_size = 4096;  // the time goes with the square of the requests

// Outside the address space of any process, so a plan that touches memory faults at once.
void* made_up_block() {
  return reinterpret_cast<void*>(std::uintptr_t{1} << 62U);  // NOLINT(performance-no-int-to-ptr)
}

/// The largest buffers go first, each as low as it can among those that live at the same time.
std::vector<std::size_t> place_by_size(const std::vector<PlannedBuffer>& requests) {
  std::vector<std::size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return std::pair(~requests[index].size, index); });
  std::vector<std::size_t> offsets(requests.size());
  std::vector<std::size_t> placed;  // by offset
  for (const std::size_t index : order) {
    std::size_t& offset = offsets[index];
    for (const std::size_t other : placed) {
      if (requests[other].returned <= index || requests[index].returned <= other) continue;
      if (offsets[other] >= offset + requests[index].size) break;
      offset = std::max(offset, offsets[other] + requests[other].size);
    }
    const auto offset_of = [&](std::size_t other) { return offsets[other]; };
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), index);
  }
  return offsets;
}

}  // namespace

struct StepArena::Ledger {
  struct Span {
    std::size_t first;
    std::size_t end;
  };

  std::vector<Span> taken;              // by address
  std::vector<PlannedBuffer> requests;  // only while planning
  ArenaUsage now;

  std::size_t& counter(Use use) { return use == Use::workspace ? now.workspace : now.activations; }

  /// The lowest offset from `first` on at which so many bytes are free.
  std::size_t first_fit(std::size_t first, std::size_t size) const {
    for (const Span& span : taken) {
      if (span.first >= first + size) break;
      first = std::max(first, span.end);
    }
    return first;
  }
};

StepArena::StepArena() : StepArena(made_up_block(), unbounded) { planning_ = true; }

StepArena::StepArena(void* block, std::size_t capacity, std::span<const std::size_t> offsets)
    : ledger_(std::make_shared<Ledger>()),
      block_(static_cast<std::byte*>(block)),
      capacity_(capacity),
      offsets_(offsets) {}

StepArena::StepArena(Allocate allocate) : StepArena(nullptr, 0) { allocate_ = std::move(allocate); }

std::shared_ptr<void> StepArena::take_bytes(std::size_t bytes, Use use) {
  if (allocate_) return allocate_(bytes, use);

  const std::size_t size = (std::max<std::size_t>(bytes, 1) + alignment - 1) / alignment * alignment;
  const std::size_t planned = offsets_.empty() ? 0 : offsets_.front();
  if (!offsets_.empty()) offsets_ = offsets_.subspan(1);
  const bool keeps_to_plan = planned + size <= capacity_ && ledger_->first_fit(planned, size) == planned;
  const std::size_t first = keeps_to_plan ? planned : ledger_->first_fit(0, size);
  require(first + size <= capacity_,
          "a pass took more memory than its plan; a Program must do the same work each time");
  const std::size_t request = ledger_->requests.size();
  if (planning_) ledger_->requests.push_back({size});
  auto& taken = ledger_->taken;
  taken.insert(std::ranges::upper_bound(taken, first, {}, &Ledger::Span::first), {first, first + size});

  ledger_->counter(use) += bytes;
  const std::size_t extent = std::max(usage_.extent, first + size);
  if (ledger_->now.live() > usage_.live()) usage_ = ledger_->now;
  usage_.extent = extent;

  return {block_ + first, [ledger = ledger_, first, bytes, use, request](void*) {
            ledger->taken.erase(std::ranges::find(ledger->taken, first, &Ledger::Span::first));
            ledger->counter(use) -= bytes;
            if (!ledger->requests.empty()) ledger->requests[request].returned = ledger->requests.size();
          }};
}

ArenaPlan StepArena::plan() const {
  const std::vector<PlannedBuffer>& requests = ledger_->requests;
  if (requests.size() > max_placed_by_size) return {usage_};
  ArenaPlan by_size{usage_, place_by_size(requests)};
  by_size.usage.extent = 0;
  for (std::size_t index = 0; index < requests.size(); ++index)
    by_size.usage.extent = std::max(by_size.usage.extent, by_size.offsets[index] + requests[index].size);
  return by_size.usage.extent < usage_.extent ? by_size : ArenaPlan{usage_};
}

}  // namespace trainer::internal
