#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <trainer/driver.hpp>

namespace trainer::heap {

inline constexpr std::size_t alignment = 256;

constexpr std::size_t round_down(std::size_t bytes, std::size_t unit) { return bytes / unit * unit; }
constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return round_down(bytes + unit - 1, unit);
}

class FreeLists;
struct Segment;
struct StreamCache;

/// A stream that may touch a block. The event is recorded when the block is freed.
struct Reader {
  Stream stream = nullptr;
  std::uint64_t id = 0;
  Driver::Event event = nullptr;
};

/// A run of addresses. The blocks of a segment tile it.
struct Block {
  std::byte* address = nullptr;
  std::size_t size = 0;
  Segment* segment = nullptr;
  Block* before = nullptr;  ///< The neighbours in the segment.
  Block* after = nullptr;
  FreeLists* lists = nullptr;  ///< Null while the block is taken.
  Block* previous = nullptr;   ///< The links of whichever list or table has the block.
  Block* next = nullptr;

  // The rest has meaning while the block is taken.
  StreamCache* owner = nullptr;
  std::size_t requested = 0;
  Use use = Use::other;
  int holds = 0;
  bool freed = false;
  bool unfenced = false;  ///< An event could not be recorded, so only a wait for the whole device clears it.
  Driver::Event event = nullptr;  ///< As a Reader's, for the owner's stream.
  std::vector<Reader> readers;    ///< The other streams.
};

/// Free blocks in size classes an eighth of a power of two apart. A bitmap of the classes that have blocks
/// makes the time of a search independent of how many there are.
class FreeLists {
 public:
  FreeLists() = default;
  FreeLists(const FreeLists&) = delete;
  FreeLists& operator=(const FreeLists&) = delete;

  void insert(Block* block) noexcept {
    const std::size_t index = class_of(block->size);
    block->lists = this;
    block->previous = nullptr;
    block->next = heads_[index];
    if (block->next != nullptr) block->next->previous = block;
    heads_[index] = block;
    occupied_[index / 64] |= std::uint64_t{1} << index % 64;
  }

  void remove(Block* block) noexcept {
    const std::size_t index = class_of(block->size);
    (block->previous != nullptr ? block->previous->next : heads_[index]) = block->next;
    if (block->next != nullptr) block->next->previous = block->previous;
    if (heads_[index] == nullptr) occupied_[index / 64] &= ~(std::uint64_t{1} << index % 64);
    block->lists = nullptr;
  }

  /// A block of at least `size` bytes and not much more than need be, or null if there is none.
  Block* find(std::size_t size) const noexcept {
    // The request's own class may hold many blocks that are too small, so it is searched in full only last.
    constexpr int glance = 4;
    const std::size_t index = class_of(size);
    Block* block = heads_[index];
    for (int seen = 0; block != nullptr && seen < glance; block = block->next, ++seen) {
      if (block->size >= size) return block;
    }
    if (const std::size_t larger = first_from(index + 1); larger < classes) return heads_[larger];
    while (block != nullptr && block->size < size) block = block->next;
    return block;
  }

  Block* any() const noexcept { return find(0); }

  /// Visits every block of at least `size` bytes, and some smaller ones. `visit` must not change the lists.
  template <class Visit>
  void for_each(std::size_t size, Visit visit) const {
    for (std::size_t index = first_from(class_of(size)); index < classes; index = first_from(index + 1)) {
      for (Block* block = heads_[index]; block != nullptr; block = block->next) visit(block);
    }
  }

 private:
  static constexpr std::size_t classes = 448;

  static std::size_t class_of(std::size_t size) noexcept {
    const std::size_t units = size / alignment;
    if (units < 8) return units;
    const std::size_t shift = std::bit_width(units) - 4;
    return shift * 8 + (units >> shift);
  }

  std::size_t first_from(std::size_t index) const noexcept {
    for (; index < classes; index = round_down(index, 64) + 64) {
      if (const std::uint64_t bits = occupied_[index / 64] >> index % 64)
        return index + std::countr_zero(bits);
    }
    return classes;
  }

  std::array<Block*, classes> heads_{};
  std::array<std::uint64_t, classes / 64> occupied_{};
};

/// Taken blocks by address. It chains through the blocks, so that a cached allocation never calls malloc.
class BlockTable {
 public:
  /// Call before insert().
  void make_room() {
    if (count_ * 2 < buckets_.size()) return;
    std::vector<Block*> old(buckets_.size() * 2);
    old.swap(buckets_);
    count_ = 0;
    for (Block* block : old) {
      while (block != nullptr) insert(std::exchange(block, block->next));
    }
  }

  void insert(Block* block) noexcept {
    block->next = std::exchange(bucket(block->address), block);
    ++count_;
  }

  Block* find(const void* address) noexcept { return link_to(address); }

  void remove(Block* block) noexcept {
    link_to(block->address) = block->next;
    --count_;
  }

 private:
  Block*& bucket(const void* address) noexcept {
    const std::uint64_t mixed = reinterpret_cast<std::uintptr_t>(address) / alignment * 0x9E3779B97F4A7C15U;
    return buckets_[mixed >> (64 - std::countr_zero(buckets_.size()))];
  }

  Block*& link_to(const void* address) noexcept {
    Block** link = &bucket(address);
    while (*link != nullptr && (*link)->address != address) link = &(*link)->next;
    return *link;
  }

  std::vector<Block*> buckets_ = std::vector<Block*>(64);
  std::size_t count_ = 0;
};

}  // namespace trainer::heap
