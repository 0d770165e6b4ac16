#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "internal/step_arena.hpp"

// Engines take their memory from an arena, and the caller lends two blocks. What a forward pass still holds
// at its end lies in the reserve. All else lies in a part of the reserve that is free at the time, or in the
// workspace.
namespace trainer::c {

struct MemoryPlan {
  struct Place {
    bool in_reserve;
    std::size_t offset;
    std::size_t bytes;
  };

  std::vector<Place> places;  ///< In the order in which the buffers are taken.
  std::size_t reserve_bytes = 0;
  std::size_t workspace_bytes = 0;
};

/// From the buffers of a planned pass as they were at the end of forward, and once all were back. Where those
/// of the reserve lie doesn't depend on what follows forward.
MemoryPlan plan_memory(std::span<const internal::PlannedBuffer> after_forward,
                       std::span<const internal::PlannedBuffer> buffers);

/// Hands out the places of a plan.
class PlannedArena final : public internal::Arena {
 public:
  PlannedArena(const MemoryPlan& plan, void* reserve, void* workspace)
      : plan_(plan),
        reserve_(static_cast<std::byte*>(reserve)),
        workspace_(static_cast<std::byte*>(workspace)) {}

  bool planning() const override { return planning_; }
  /// While this is set, a pass gets its true addresses and computes nothing.
  void set_planning(bool planning) { planning_ = planning; }
  std::shared_ptr<void> take_bytes(std::size_t bytes, Use use) override;

 private:
  const MemoryPlan& plan_;
  std::byte* reserve_;
  std::byte* workspace_;
  std::size_t next_ = 0;
  bool planning_ = false;
};

}  // namespace trainer::c
