#include "internal/step_arena.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include <trainer/detail/messages.hpp>

namespace trainer::internal {

namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t unbounded = std::numeric_limits<std::size_t>::max();
constexpr std::size_t max_placed_by_size = 4096;  // the time goes with the square of the requests

// Outside the address space of any process, so a plan that touches memory faults at once.
void* made_up_block() {
  return reinterpret_cast<void*>(std::uintptr_t{1} << 62U);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

std::size_t Packing::first_fit(std::size_t index) const {
  std::size_t offset = 0;
  for (const auto& [start, other] : placed_) {
    if (buffers_[other].returned <= index || buffers_[index].returned <= other) continue;
    if (start >= offset + buffers_[index].size) break;
    offset = std::max(offset, start + buffers_[other].size);
  }
  return offset;
}

std::size_t Packing::place(std::size_t index, std::size_t offset) {
  placed_.emplace(std::ranges::upper_bound(placed_, std::pair(offset, index)), offset, index);
  extent_ = std::max(extent_, offset + buffers_[index].size);
  return offset;
}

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

  const std::size_t size = padded(bytes);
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

std::size_t StepArena::padded(std::size_t bytes) {
  return (std::max<std::size_t>(bytes, 1) + alignment - 1) / alignment * alignment;
}

const std::vector<PlannedBuffer>& StepArena::requests() const { return ledger_->requests; }

// The largest buffers go first, and the small ones fill the gaps.
ArenaPlan StepArena::plan() const {
  if (requests().size() > max_placed_by_size) return {usage_};
  std::vector<std::size_t> order(requests().size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return std::pair(~requests()[index].size, index); });
  Packing packing(requests());
  ArenaPlan by_size{usage_, std::vector<std::size_t>(order.size())};
  for (const std::size_t index : order)
    by_size.offsets[index] = packing.place(index, packing.first_fit(index));
  by_size.usage.extent = packing.extent();
  return packing.extent() < usage_.extent ? by_size : ArenaPlan{usage_};
}

}  // namespace trainer::internal
