#pragma once

#include <deque>
#include <list>

#include "internal/heap_blocks.hpp"

namespace trainer::heap {

/// What one call to the driver gave: an address range whose pages are mapped on demand, or plain memory.
struct Segment {
  Block* first = nullptr;
  std::size_t bytes = 0;
  bool paged = false;
  std::list<Segment>::iterator place;
};

/// Where blocks lie: splitting, merging, and taking memory from the driver within the limit. It knows nothing
/// of stream order; blocks merge only if they are in the same FreeLists. Sizes are multiples of `alignment`.
class Heap {
 public:
  /// Keeps the reserved figures of `statistics`.
  Heap(Driver& driver, const AllocatorOptions& options, AllocatorStatistics& statistics);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  /// A block out of the lists, or null.
  Block* take(FreeLists& lists, std::size_t size);
  /// Returns the block as merged with its neighbours.
  Block* give(FreeLists& lists, Block* block) noexcept;
  void move_all(FreeLists& from, FreeLists& to) noexcept;

  /// How grow() would serve a request.
  struct Growth {
    Block* first = nullptr;  ///< Where the block would start; null in a new segment.
    std::size_t bytes = 0;   ///< What the driver must add.
  };
  Growth plan(const FreeLists& lists, std::size_t size) const;
  /// A block made of new memory and of blocks from the lists. Null if the limit or the driver refuses.
  Block* grow(FreeLists& lists, std::size_t requested, Stream stream);

  /// The blocks of the lists that hold whole pages or segments, less those that a block of `size` bytes
  /// from `spared` on would cover. The largest come last.
  std::vector<Block*> releasable(const FreeLists& lists, const Block* spared = nullptr,
                                 std::size_t size = 0) const;
  /// Gives one of those back to the driver. No queued work may use it.
  void release(Block* block);

  /// The most that could ever be held.
  std::size_t ceiling() const { return ceiling_; }
  /// The largest new block if these blocks were released first.
  std::size_t room_after(const std::vector<Block*>& released) const;

 private:
  Block* carve(FreeLists& lists, Block* block, std::size_t size) noexcept;
  Block* split(Block* block, std::size_t offset) noexcept;
  void absorb_next(Block* block) noexcept;
  void stock_records();

  bool worth_splitting(const Segment& segment, std::size_t size) const;
  std::size_t segment_size(std::size_t size) const;
  std::size_t releasable_bytes(const Block& block) const;
  Block* add_segment(std::size_t bytes, bool paged, Stream stream);
  void remove_segment(Block* whole) noexcept;
  void return_to_driver(const Segment& segment) noexcept;
  Block* map(FreeLists& lists, Block* hole, std::size_t bytes);
  bool within_limit(std::size_t more) const;
  void count_growth(std::size_t bytes) noexcept;

  Driver& driver_;
  const AllocatorOptions& options_;
  AllocatorStatistics& statistics_;
  std::size_t ceiling_;
  std::size_t page_;            // 0 if only plain segments are used
  std::size_t shared_segment_;  // the size of a plain segment for small blocks
  FreeLists holes_;             // addresses with no memory behind them
  std::list<Segment> segments_;
  std::deque<Block> records_;
  Block* spare_records_ = nullptr;
};

}  // namespace trainer::heap
