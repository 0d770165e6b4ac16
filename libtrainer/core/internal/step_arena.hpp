#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <utility>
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

/// A buffer that a pass took while it was planned. Time is counted in requests, so the buffer's index among
/// them is when it was taken.
struct PlannedBuffer {
  static constexpr std::size_t still_held = std::numeric_limits<std::size_t>::max();

  std::size_t size;
  std::size_t returned = still_held;
};

/// Gives such buffers offsets in one block, so that those that live at the same time don't overlap.
class Packing {
 public:
  explicit Packing(std::span<const PlannedBuffer> buffers) : buffers_(buffers) {}

  /// The lowest offset at which it could lie among those placed so far.
  std::size_t first_fit(std::size_t index) const;
  /// Returns the offset.
  std::size_t place(std::size_t index, std::size_t offset);
  std::size_t extent() const { return extent_; }

 private:
  std::span<const PlannedBuffer> buffers_;
  std::vector<std::pair<std::size_t, std::size_t>> placed_;  // offset and index, in order
  std::size_t extent_ = 0;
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
  /// Those taken so far while planning.
  const std::vector<PlannedBuffer>& requests() const;
  /// The size of the buffer that holds so many bytes.
  static std::size_t padded(std::size_t bytes);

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
