#include "internal/step_arena.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

namespace trainer::internal {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t unbounded = std::numeric_limits<std::size_t>::max();

// Outside the address space of any process, so a plan that touches memory faults at once.
void* made_up_block() {
  return reinterpret_cast<void*>(std::uintptr_t{1} << 62U);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

struct StepArena::Ledger {
  struct Span {
    std::size_t first;
    std::size_t end;
  };

  std::vector<Span> taken;  // by address
  ArenaUsage now;

  std::size_t& counter(Use use) { return use == Use::workspace ? now.workspace : now.activations; }
};

StepArena::StepArena() : StepArena(made_up_block(), unbounded) { planning_ = true; }

StepArena::StepArena(void* block, std::size_t capacity)
    : ledger_(std::make_shared<Ledger>()), block_(static_cast<std::byte*>(block)), capacity_(capacity) {}

StepArena::StepArena(Allocate allocate) : StepArena(nullptr, 0) { allocate_ = std::move(allocate); }

std::shared_ptr<void> StepArena::take_bytes(std::size_t bytes, Use use) {
  if (allocate_) return allocate_(bytes, use);

  const std::size_t size = (std::max<std::size_t>(bytes, 1) + alignment - 1) / alignment * alignment;
  auto& taken = ledger_->taken;
  std::size_t first = 0;
  auto next = taken.begin();
  for (; next != taken.end() && next->first - first < size; ++next) first = next->end;
  if (first + size > capacity_) {
    throw InvalidArgument("a pass took more memory than its plan; a Program must do the same work each time");
  }
  taken.insert(next, {first, first + size});

  ledger_->counter(use) += bytes;
  const std::size_t extent = std::max(usage_.extent, first + size);
  if (ledger_->now.live() > usage_.live()) usage_ = ledger_->now;
  usage_.extent = extent;

  return {block_ + first, [ledger = ledger_, first, bytes, use](void*) {
            ledger->taken.erase(std::ranges::find(ledger->taken, first, &Ledger::Span::first));
            ledger->counter(use) -= bytes;
          }};
}

}  // namespace trainer::internal
