#pragma once

#include <cstddef>
#include <functional>
#include <memory>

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

/// Places one pass's temporaries in one block, first fit. The same requests always get the same addresses,
/// which lets all graphs of a context share the block.
class StepArena final : public Arena {
 public:
  using Allocate = std::function<std::shared_ptr<void>(std::size_t, Use)>;

  /// For planning: unbounded, with made-up addresses.
  StepArena();
  StepArena(void* block, std::size_t capacity);
  /// With no block: each temporary is an allocation of its own.
  explicit StepArena(Allocate allocate);

  bool planning() const override { return planning_; }
  std::shared_ptr<void> take_bytes(std::size_t bytes, Use use) override;
  const ArenaUsage& usage() const { return usage_; }

 private:
  struct Ledger;

  std::shared_ptr<Ledger> ledger_;  // shared with the buffers, which may outlive the pass
  std::byte* block_;
  std::size_t capacity_;
  bool planning_ = false;
  Allocate allocate_;
  ArenaUsage usage_;
};

}  // namespace trainer::internal
