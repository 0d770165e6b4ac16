#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "internal/arena.hpp"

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

/// Notes when each buffer is taken and given back. It must outlive its buffers.
class MemoryPlanner final : public internal::Arena {
 public:
  bool planning() const override { return true; }
  std::shared_ptr<void> take_bytes(std::size_t bytes, Use use) override;

  /// The buffers that are held now make up the reserve. Where they lie doesn't depend on what follows.
  void end_forward() { forward_end_ = ++clock_; }
  /// Once every buffer is back.
  MemoryPlan plan() const;

 private:
  struct Lifetime {
    std::size_t bytes;
    std::size_t taken;
    std::size_t returned;
  };

  std::vector<Lifetime> buffers_;
  std::size_t clock_ = 0;
  std::size_t forward_end_ = 0;
};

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
