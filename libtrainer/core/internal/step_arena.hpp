#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "internal/arena.hpp"

namespace trainer::internal {

/// What a pass takes from its arena.
struct ArenaUsage {
  std::size_t extent = 0;  ///< The size of block that it needs, gaps included.
  /// The bytes asked for at the moment when their sum was largest.
  std::size_t activations = 0;
  std::size_t workspace = 0;

  std::size_t live() const { return activations + workspace; }
};

/// How a pass fits into a block.
struct ArenaPlan {
  ArenaUsage usage;
  std::vector<std::size_t> offsets;  ///< Of the requests in turn; empty for first fit.
};

/// Places one pass's temporaries in one block. The same requests always get the same addresses, which lets
/// all graphs of a context share the block.
class StepArena final : public Arena {
 public:
  using Allocate = std::function<std::shared_ptr<void>(std::size_t, Use)>;

  /// For planning: unbounded, with made-up addresses.
  StepArena();
  /// A request goes to the plan's offset for it if that is free, and otherwise to the first gap that holds
  /// it.
  StepArena(void* block, std::size_t capacity, std::span<const std::size_t> offsets = {});
  /// With no block: each temporary is an allocation of its own.
  explicit StepArena(Allocate allocate);

  bool planning() const override { return planning_; }
  std::shared_ptr<void> take_bytes(std::size_t bytes, Use use) override;
  /// After planning. It knows how long each buffer lives, so it can leave fewer gaps than first fit did.
  ArenaPlan plan() const;

 private:
  struct Ledger;

  std::shared_ptr<Ledger> ledger_;  // shared with the buffers, which may outlive the pass
  std::byte* block_;
  std::size_t capacity_;
  std::span<const std::size_t> offsets_;  // of the requests still to come
  bool planning_ = false;
  Allocate allocate_;
  ArenaUsage usage_;
};

}  // namespace trainer::internal
