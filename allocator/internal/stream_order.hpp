#pragma once

#include <unordered_map>

#include "internal/heap.hpp"

namespace trainer::heap {

/// The freed blocks that one stream may use again at once.
struct StreamCache {
  Stream stream = nullptr;  ///< Known to be valid only while `in_use` is above 0.
  std::uint64_t id = 0;
  FreeLists blocks;
  std::size_t in_use = 0;                   ///< A count of blocks.
  Driver::Event fence = nullptr;            ///< Covers the work on `blocks`, unless they are `unfenced`.
  bool unfenced = false;                    ///< Something was freed that no event covers.
  std::vector<Block*>* captured = nullptr;  ///< Set while a graph is captured on the stream.
};

/// When a freed block may be used again, and by whom.
///
/// Recording an event costs several times a cached allocation, so a free records none if it can be done
/// later, when another stream wants the memory. That needs the stream to exist, which is certain while it has
/// a block in use. So the event is recorded when its last block goes, if there are other streams at all.
class StreamOrder {
 public:
  StreamOrder(Driver& driver, Heap& heap, bool caching);
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;
  /// Waits for all work on the heap's memory.
  ~StreamOrder();

  StreamCache& cache_of(Stream stream);
  void begin_capture(StreamCache& cache, std::vector<Block*>& captured);
  void end_capture(StreamCache& cache) noexcept;

  void add_reader(Block& block, Stream stream);
  /// Takes a block that its user has freed.
  void retire(Block* block) noexcept;
  /// Covers the cache's blocks by an event if it can. The stream must exist.
  void fence(StreamCache& cache) noexcept;

  /// Moves to idle() all blocks that no work uses any more, from every cache but `own`.
  void collect(const StreamCache* own);
  /// Waits until no work uses the cache's blocks. False if that can't be done. The stream must exist.
  bool settle(StreamCache& cache);
  /// Waits until no work uses any freed block, except for what a capture under way makes impossible.
  void settle_all();

  /// Blocks that no work uses and that belong to no stream.
  FreeLists& idle() { return idle_; }
  template <class Visit>
  void for_each_list(Visit visit) const {
    visit(idle_);
    for (const auto& entry : caches_) visit(entry.second.blocks);
  }

 private:
  Driver::Event record(Stream stream, std::uint64_t id) noexcept;
  void recycle(Driver::Event& event) noexcept;
  bool is_quiet(StreamCache& cache);
  bool is_quiet(Block& block);
  std::uint64_t id_of(Stream stream) const;

  Driver& driver_;
  Heap& heap_;
  bool queues_work_;
  bool always_waits_;  // whether even a block's own stream gets it back only after an event
  bool several_streams_ = false;
  std::unordered_map<std::uint64_t, StreamCache> caches_;
  StreamCache* recent_ = nullptr;
  std::vector<StreamCache*> capturing_;
  FreeLists idle_;
  Block* waiting_ = nullptr;  // freed blocks whose readers may not be done
  std::vector<Driver::Event> spare_events_;
};

}  // namespace trainer::heap
