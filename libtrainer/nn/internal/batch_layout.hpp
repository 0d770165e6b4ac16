#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <trainer/batch.hpp>

#include "internal/backend.hpp"

namespace trainer::internal {

class ContextState;

/// Rounds a number of steps up to one of four per doubling, so that few graphs serve all ragged batches.
int bucket_of(int steps);

/// Where a part of a caller's batch lies during a pass. Host tensors are packed behind the step's inputs
/// in one block, which goes up in one transfer. Deferred tensors are gathered behind them, and device tensors
/// are used in place or copied behind those.
class BatchLayout {
 public:
  struct Options {
    int first;
    int count;
    bool pads;      ///< Whether to round steps up to buckets.
    bool in_place;  ///< Whether device tensors may stay where they are.
  };
  struct Header {
    StepInputs inputs;
    float one = 1;
  };

  /// `batch` must outlive the layout.
  BatchLayout(const Batch& batch, const Options& options, Location location);

  /// Equal for two layouts exactly if one graph serves both.
  const std::vector<std::int64_t>& key() const { return key_; }
  bool is_padded() const { return padded_; }
  /// How many of a result's steps were there before padding. If several fields have that many, the result is
  /// taken to follow the input, or else the longest.
  std::int64_t unpadded(std::int64_t steps) const;
  std::size_t bytes() const { return bytes_; }

  /// The batch as layers see it, given the block, which starts with a Header.
  Batch place(const std::shared_ptr<void>& block) const;
  /// Queues the transfers into the block.
  void fill(ContextState& context, void* block, const Header& header) const;

 private:
  /// A field's values, or its lengths.
  struct Item {
    const Tensor* source;  ///< "None" stands for lengths that are all `full_length`.
    Shape shape;           ///< In the pass.
    int full_length;
    bool in_place;
    std::size_t offset;
  };

  void add(const Tensor& source, const Shape& shape, int full_length);
  void place_items(Location location);
  template <class Copy>
  void copy_part(const Item& item, std::byte* block, Copy copy) const;

  const Batch& batch_;
  Options options_;
  Location location_;
  std::vector<Item> items_;  // two per field
  std::vector<std::int64_t> key_;
  std::size_t bytes_ = sizeof(Header);
  std::size_t host_bytes_ = 0;  // where the host tensors end
  std::size_t fed_bytes_ = 0;   // and the deferred ones
  bool padded_ = false;
};

}  // namespace trainer::internal
