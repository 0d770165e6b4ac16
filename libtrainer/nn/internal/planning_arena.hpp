#pragma once

#include <vector>

#include "internal/model_state.hpp"
#include "internal/step_arena.hpp"

namespace trainer::internal {

/// The arena of one plan. Its addresses are made up, except where the plan runs a user's code on the CPU,
/// which may not ask Pass::planning(). Tensors are then zeros that are thrown away, and so are the gradients
/// of the user's own layers.
class PlanningArena final : public Arena {
 public:
  explicit PlanningArena(ModelState& model);
  PlanningArena(const PlanningArena&) = delete;
  PlanningArena& operator=(const PlanningArena&) = delete;
  ~PlanningArena() override { swap_gradients(); }

  bool planning() const override { return true; }
  std::shared_ptr<void> take_bytes(std::size_t bytes, Use use) override;
  ArenaPlan plan() const { return ledger_.plan(); }

  /// So that such code finds a last step, and doesn't divide by 0.
  static void make_lengths_full(const Batch& batch);

 private:
  void swap_gradients();

  bool has_memory_;
  StepArena ledger_;
  std::vector<std::pair<Parameter*, Tensor>> spare_gradients_;
};

}  // namespace trainer::internal
