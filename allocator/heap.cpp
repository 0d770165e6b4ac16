#include "internal/heap.hpp"

#include <algorithm>
#include <new>

namespace trainer::heap {
namespace {

// Addresses cost nothing until a process has thousands of ranges. A full range is followed by another.
constexpr std::size_t usual_range = 64_GiB;
// Under a limit of fewer pages than this, rounding to pages would waste a noticeable part of it.
constexpr std::size_t min_pages = 32;

std::size_t position(const Block& block) { return block.address - block.segment->first->address; }

void* ask(Upstream& upstream, std::size_t bytes, Stream stream) {
  void* memory = nullptr;
  try {
    memory = upstream.allocate(bytes, stream);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  if (reinterpret_cast<std::uintptr_t>(memory) % alignment == 0) return memory;
  upstream.deallocate(memory, bytes);
  throw InvalidArgument("the upstream allocator gave misaligned memory; make it align to 256 bytes");
}

}  // namespace

Heap::Heap(Driver& driver, const AllocatorOptions& options, AllocatorStatistics& statistics)
    : driver_(driver),
      options_(options),
      statistics_(statistics),
      ceiling_(std::min(driver.capacity().total, options.limit != 0 ? options.limit : SIZE_MAX)),
      page_(driver.traits().page),
      shared_segment_(options.caching ? std::min(2_MiB, round_down(ceiling_ / min_pages, alignment)) : 0) {
  if (!options.caching || options.upstream || ceiling_ < min_pages * page_) page_ = 0;
}

Heap::~Heap() {
  for (const Segment& segment : segments_) {
    for (Block* block = segment.first; segment.paged && block != nullptr; block = block->after) {
      if (block->lists == &holes_) continue;
      while (block->after != nullptr && block->after->lists != &holes_) absorb_next(block);
      driver_.unmap(block->address, block->size);
    }
    return_to_driver(segment);
  }
}

Block* Heap::take(FreeLists& lists, std::size_t size) {
  Block* block = options_.caching ? lists.find(size) : nullptr;
  if (block == nullptr || !worth_splitting(*block->segment, size)) return nullptr;
  stock_records();
  return carve(lists, block, size);
}

Block* Heap::give(FreeLists& lists, Block* block) noexcept {
  if (block->after != nullptr && block->after->lists == &lists) {
    lists.remove(block->after);
    absorb_next(block);
  }
  if (block->before != nullptr && block->before->lists == &lists) {
    block = block->before;
    lists.remove(block);
    absorb_next(block);
  }
  lists.insert(block);
  return block;
}

void Heap::move_all(FreeLists& from, FreeLists& to) noexcept {
  while (Block* block = from.any()) {
    from.remove(block);
    give(to, block);
  }
}

Heap::Growth Heap::plan(const FreeLists& lists, std::size_t size) const {
  if (page_ == 0) return {nullptr, segment_size(size)};
  Growth best{nullptr, round_up(size, page_)};
  holes_.for_each(0, [&](Block* hole) {
    Growth run{hole->before != nullptr && hole->before->lists == &lists ? hole->before : hole};
    std::size_t covered = 0;
    for (const Block* block = run.first; covered < size; covered += block->size, block = block->after) {
      if (block == nullptr || (block->lists != &lists && block->lists != &holes_)) return;
      if (block->lists == &holes_) run.bytes += std::min(block->size, round_up(size - covered, page_));
    }
    if (best.first == nullptr || run.bytes < best.bytes) best = run;
  });
  return best;
}

Block* Heap::grow(FreeLists& lists, std::size_t requested, Stream stream) {
  const std::size_t size = round_up(requested, alignment);
  const Growth growth = plan(lists, size);
  Block* block = growth.first;
  if (page_ != 0 && !within_limit(growth.bytes)) return nullptr;
  if (page_ != 0 && block == nullptr) {
    block =
        add_segment(round_up(std::max(2 * size, std::min(2 * ceiling_, usual_range)), page_), true, stream);
    if (block != nullptr) holes_.insert(block);
  }

  if (block != nullptr) {
    while (block->lists == &holes_ || block->size < size) {
      Block* hole = block->lists == &holes_ ? block : block->after;
      const std::size_t missing = size - (hole == block ? 0 : block->size);
      block = map(lists, hole, std::min(hole->size, round_up(missing, page_)));
      if (block == nullptr) return nullptr;
    }
  } else {
    // A sanitizer sees an overrun only beyond the size that the driver was asked for.
    std::size_t bytes = options_.caching ? segment_size(size) : requested;
    if (!within_limit(bytes)) bytes = size;
    if (within_limit(bytes)) block = add_segment(bytes, false, stream);
    if (block == nullptr) return nullptr;
    count_growth(bytes);
    lists.insert(block);
  }
  stock_records();
  return carve(lists, block, size);
}

std::vector<Block*> Heap::releasable(const FreeLists& lists, const Block* spared, std::size_t size) const {
  std::vector<Block*> found;
  lists.for_each(std::min(page_, shared_segment_), [&](Block* block) {
    const bool is_spared = spared != nullptr && block->segment == spared->segment &&
                           position(*block) >= position(*spared) &&
                           position(*block) < position(*spared) + size;
    if (!is_spared && releasable_bytes(*block) > 0) found.push_back(block);
  });
  return found;
}

void Heap::release(Block* block) {
  const std::size_t bytes = releasable_bytes(*block);
  stock_records();
  FreeLists& lists = *block->lists;
  lists.remove(block);
  statistics_.reserved -= bytes;
  if (block->segment->paged) {
    if (const std::size_t lead = round_up(position(*block), page_) - position(*block); lead > 0) {
      block = split(block, lead);
      lists.insert(block->before);
    }
    if (block->size > bytes) lists.insert(split(block, bytes));
    driver_.unmap(block->address, bytes);
    block = give(holes_, block);
    if (block->size < block->segment->bytes) return;
    holes_.remove(block);
  }
  remove_segment(block);
}

std::size_t Heap::room_after(const std::vector<Block*>& released) const {
  const std::size_t offered = options_.upstream ? options_.upstream->available() : driver_.capacity().free;
  std::size_t room = std::min(offered, ceiling_ - std::min(ceiling_, statistics_.reserved));
  for (const Block* block : released) room += releasable_bytes(*block);
  return round_down(room, std::max(page_, alignment));
}

Block* Heap::carve(FreeLists& lists, Block* block, std::size_t size) noexcept {
  lists.remove(block);
  if (block->size > size) lists.insert(split(block, size));
  return block;
}

// Cuts a block that is in no list, and returns its second part.
Block* Heap::split(Block* block, std::size_t offset) noexcept {
  Block* rest = std::exchange(spare_records_, spare_records_->next);
  rest->address = block->address + offset;
  rest->size = block->size - offset;
  rest->segment = block->segment;
  rest->before = block;
  rest->after = block->after;
  if (rest->after != nullptr) rest->after->before = rest;
  block->after = rest;
  block->size = offset;
  return rest;
}

void Heap::absorb_next(Block* block) noexcept {
  Block* gone = block->after;
  block->size += gone->size;
  block->after = gone->after;
  if (block->after != nullptr) block->after->before = block;
  gone->next = std::exchange(spare_records_, gone);
}

// With two records at hand, nothing can throw in the middle of a change.
void Heap::stock_records() {
  while (spare_records_ == nullptr || spare_records_->next == nullptr) {
    Block& record = records_.emplace_back();
    record.next = std::exchange(spare_records_, &record);
  }
}

// One block in use keeps a whole plain segment from being released.
bool Heap::worth_splitting(const Segment& segment, std::size_t size) const {
  if (segment.paged || segment.bytes <= shared_segment_) return true;
  return size >= segment.bytes / 16 && segment.bytes - size <= ceiling_ / 16;
}

std::size_t Heap::segment_size(std::size_t size) const {
  return size <= shared_segment_ / 2 ? shared_segment_ : size;
}

std::size_t Heap::releasable_bytes(const Block& block) const {
  if (!block.segment->paged) return block.size >= block.segment->bytes ? block.segment->bytes : 0;
  const std::size_t first = round_up(position(block), page_);
  return std::max(first, round_down(position(block) + block.size, page_)) - first;
}

// Returns the segment's one block, in no list, or null if the driver refuses.
Block* Heap::add_segment(std::size_t bytes, bool paged, Stream stream) {
  stock_records();
  std::list<Segment> added(1);
  void* memory = paged               ? driver_.reserve(bytes)
                 : options_.upstream ? ask(*options_.upstream, bytes, stream)
                                     : driver_.allocate(bytes);
  if (memory == nullptr) return nullptr;
  Block* block = std::exchange(spare_records_, spare_records_->next);
  added.front() = {block, bytes, paged};
  *block = {.address = static_cast<std::byte*>(memory),
            .size = round_up(bytes, alignment),
            .segment = &added.front()};
  segments_.splice(segments_.begin(), added);
  block->segment->place = segments_.begin();
  return block;
}

void Heap::remove_segment(Block* whole) noexcept {
  return_to_driver(*whole->segment);
  segments_.erase(whole->segment->place);
  whole->next = std::exchange(spare_records_, whole);
}

void Heap::return_to_driver(const Segment& segment) noexcept {
  if (segment.paged) {
    driver_.unreserve(segment.first->address, segment.bytes);
  } else if (options_.upstream) {
    options_.upstream->deallocate(segment.first->address, segment.bytes);
  } else {
    driver_.deallocate(segment.first->address, segment.bytes);
  }
}

// Backs the start of a hole with memory, and returns the free block that then contains it.
Block* Heap::map(FreeLists& lists, Block* hole, std::size_t bytes) {
  stock_records();
  if (!driver_.map(hole->address, bytes)) return nullptr;
  count_growth(bytes);
  return give(lists, carve(holes_, hole, bytes));
}

bool Heap::within_limit(std::size_t more) const { return statistics_.reserved + more <= ceiling_; }

void Heap::count_growth(std::size_t bytes) noexcept {
  statistics_.reserved += bytes;
  statistics_.peak_reserved = std::max(statistics_.peak_reserved, statistics_.reserved);
  ++statistics_.driver_allocations;
}

}  // namespace trainer::heap
