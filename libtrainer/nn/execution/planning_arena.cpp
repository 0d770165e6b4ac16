#include "internal/planning_arena.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "internal/process_memory.hpp"

namespace trainer::internal {

namespace {

bool is_made_up(const void* address) {
  static const void* const first = StepArena().take_bytes(1, Use::other).get();
  return std::greater_equal<>()(address, first);
}

}  // namespace

PlanningArena::PlanningArena(ModelState& model)
    : has_memory_(model.runs_unguarded_code && model.context.location() == Location::host) {
  for (const ModelState::Entry& entry : model.entries) {
    if (has_memory_ && std::ranges::count(model.unguarded_layers, entry.layer) > 0)
      spare_gradients_.emplace_back(entry.parameter, Tensor(entry.parameter->shape));
  }
  swap_gradients();
}

void PlanningArena::swap_gradients() {
  for (auto& [parameter, spare] : spare_gradients_) std::swap(parameter->gradient, spare);
}

std::shared_ptr<void> PlanningArena::take_bytes(std::size_t bytes, Use use) {
  std::shared_ptr<void> place = ledger_.take_bytes(bytes, use);
  const std::shared_ptr<void> pages = has_memory_ && use == Use::activations ? zero_pages(bytes) : nullptr;
  if (!pages) return place;
  return {std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<void>>>(place, pages),
          pages.get()};
}

void PlanningArena::make_lengths_full(const Batch& batch) {
  for (const auto& [name, field] : batch.fields()) {
    if (field.lengths && field.lengths.location() == Location::host && !is_made_up(field.lengths.address()))
      std::ranges::fill(field.lengths.values<std::int32_t>(), field.steps());
  }
}

}  // namespace trainer::internal
