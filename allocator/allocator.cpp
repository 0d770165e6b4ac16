#include <algorithm>
#include <mutex>
#include <numeric>

#include <trainer/allocator.hpp>
#include <trainer/detail/messages.hpp>

#include "internal/stream_order.hpp"

namespace trainer {

using detail::format_bytes;
using heap::Block;
using heap::StreamCache;

std::string_view to_string(Use use) {
  constexpr std::array<std::string_view, use_count> names = {"other",           "parameters",  "gradients",
                                                             "optimizer state", "activations", "workspace"};
  return names.at(static_cast<std::size_t>(use));
}

// Callers hold the mutex.
class CachingAllocator::State {
 public:
  /// Blocks that a graph refers to.
  struct Held {
    explicit Held(std::shared_ptr<State> owner) : state(std::move(owner)) {}
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      const std::lock_guard lock(state->mutex);
      for (Block* block : blocks) {
        if (--block->holds == 0 && block->freed) state->retire(block);
      }
    }

    std::shared_ptr<State> state;
    std::vector<Block*> blocks;
  };

  State(std::shared_ptr<Driver> source, AllocatorOptions chosen)
      : driver(std::move(source)), options(std::move(chosen)), statistics{.limit = options.limit} {}

  Block* allocate(std::size_t bytes, Stream stream, Use use) {
    require(static_cast<std::size_t>(use) < use_count, "the block's use is not a trainer::Use");
    if (bytes > heap.ceiling()) throw OutOfMemory(explain_refusal(bytes));
    StreamCache& cache = order.cache_of(stream);
    table.make_room();
    const std::size_t at_least_one = std::max<std::size_t>(bytes, 1);
    Block* block = heap.take(cache.blocks, heap::round_up(at_least_one, heap::alignment));
    if (block == nullptr) block = make_room(cache, at_least_one);
    if (block == nullptr) throw OutOfMemory(explain_refusal(bytes));

    block->owner = &cache;
    block->requested = bytes;
    block->use = use;
    block->freed = false;
    table.insert(block);
    ++cache.in_use;
    ++statistics.blocks;
    statistics.by_use[static_cast<std::size_t>(use)] += bytes;
    statistics.in_use += bytes;
    statistics.peak_in_use = std::max(statistics.peak_in_use, statistics.in_use);
    hold_if_captured(block);
    return block;
  }

  void deallocate(void* address) noexcept {
    Block* block = table.find(address);
    if (block == nullptr || block->freed) {
      ++statistics.invalid_frees;
      return;
    }
    block->freed = true;
    hold_if_captured(block);
    if (block->holds == 0) retire(block);
  }

  Block& block_in_use(void* address) {
    Block* block = table.find(address);
    require(block != nullptr && !block->freed,
            "this is not a block in use; pass an address that this allocator's allocate() gave");
    return *block;
  }

  void trim() {
    order.settle_all();
    release_finished();
  }

  std::mutex mutex;
  std::shared_ptr<Driver> driver;
  AllocatorOptions options;
  AllocatorStatistics statistics;
  heap::Heap heap{*driver, options, statistics};
  heap::StreamOrder order{*driver, heap, options.caching};
  heap::BlockTable table;

 private:
  // From the cheapest source to the dearest.
  Block* make_room(StreamCache& cache, std::size_t bytes) {
    const std::size_t size = heap::round_up(bytes, heap::alignment);
    // What joins this stream's cache is lost to others while the stream is busy, so one idle block is tried
    // first.
    if (Block* block = heap.take(order.idle(), size)) return block;
    order.collect(&cache);
    if (Block* block = heap.take(order.idle(), size)) return block;
    heap.move_all(order.idle(), cache.blocks);
    if (Block* block = heap.take(cache.blocks, size)) return block;
    shed_surplus(cache, size);
    if (Block* block = grow(cache, bytes)) return block;

    order.fence(cache);
    order.settle_all();
    order.collect(&cache);
    heap.move_all(order.idle(), cache.blocks);
    if (Block* block = heap.take(cache.blocks, size)) return block;
    if (order.settle(cache)) {
      for (Block* block : heap.releasable(cache.blocks, heap.plan(cache.blocks, size).first, size)) {
        heap.release(block);
      }
    }
    return grow(cache, bytes);
  }

  Block* grow(StreamCache& cache, std::size_t bytes) {
    Block* block = heap.grow(cache.blocks, bytes, cache.stream);
    // What is left of an upstream's segment is ordered on this stream, like a freed block.
    if (options.upstream && cache.blocks.any() != nullptr) cache.unfenced = driver->traits().queues_work;
    return block;
  }

  // Trades cached memory that lies in the wrong place for new memory, which keeps what is reserved near the
  // peak in use. That costs a wait, so the bound is tight only at a new peak, which a steady load never sets.
  void shed_surplus(StreamCache& cache, std::size_t size) {
    const std::size_t wanted = statistics.in_use + size;
    const std::size_t peak = statistics.peak_in_use;
    const std::size_t bound = wanted > peak ? wanted + wanted / 32 : peak + peak / 6;
    const heap::Heap::Growth growth = heap.plan(cache.blocks, size);
    const auto within_bound = [&] { return statistics.reserved + growth.bytes <= bound; };
    if (within_bound()) return;
    std::vector<Block*> surplus = heap.releasable(cache.blocks, growth.first, size);
    if (surplus.empty() || !order.settle(cache)) return;
    for (; !surplus.empty() && !within_bound(); surplus.pop_back()) heap.release(surplus.back());
  }

  void release_finished() {
    order.collect(nullptr);
    for (Block* block : heap.releasable(order.idle())) heap.release(block);
  }

  void retire(Block* block) noexcept {
    table.remove(block);
    --statistics.blocks;
    statistics.by_use[static_cast<std::size_t>(block->use)] -= block->requested;
    statistics.in_use -= block->requested;
    order.retire(block);
    try {
      if (!options.caching) trim();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // The block stays cached, and the next trim reports why.
    }
  }

  static void hold_if_captured(Block* block) noexcept {
    if (block->owner->captured == nullptr) return;
    ++block->holds;
    try {
      block->owner->captured->push_back(block);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      // Held for good, which is the safe side.
    }
  }

  std::string explain_refusal(std::size_t bytes) {
    const Driver::Capacity capacity = driver->capacity();
    std::string text =
        concat("out of memory on ", driver->traits().name, ": ", format_bytes(bytes), " requested, ",
               format_bytes(statistics.in_use), " in use, ", format_bytes(statistics.cached()), " cached, ",
               options.limit != 0 ? "limit " + format_bytes(options.limit) : "no limit", ", ",
               format_bytes(capacity.free), " free of ", format_bytes(capacity.total), '.');
    std::array<std::size_t, use_count> uses{};
    std::iota(uses.begin(), uses.end(), 0);
    std::sort(uses.begin(), uses.end(),
              [&](std::size_t a, std::size_t b) { return statistics.by_use[a] > statistics.by_use[b]; });
    for (const std::size_t use : uses) {
      if (statistics.by_use[use] == 0) break;
      text += concat(use == uses[0] ? " Largest holders: " : ", ", to_string(static_cast<Use>(use)), ' ',
                     format_bytes(statistics.by_use[use]));
    }
    if (statistics.in_use > 0) text += '.';
    const bool limited = options.limit != 0 && bytes + heap::alignment > options.limit - statistics.reserved;
    return concat(text,
                  limited            ? " Raise the memory limit"
                  : options.upstream ? " Give the upstream allocator more room"
                                     : " Free memory there",
                  ", or use a smaller batch or model.");
  }
};

CachingAllocator::CachingAllocator(std::shared_ptr<Driver> driver, const AllocatorOptions& options) {
  require(driver, "an allocator needs a driver, such as make_host_driver()");
  state_ = std::make_shared<State>(std::move(driver), options);
}

CachingAllocator::~CachingAllocator() = default;

void* CachingAllocator::allocate(std::size_t bytes, Stream stream, Use use) {
  const std::lock_guard lock(state_->mutex);
  return state_->allocate(bytes, stream, use)->address;
}

void CachingAllocator::deallocate(void* block) noexcept {
  if (block == nullptr) return;
  const std::lock_guard lock(state_->mutex);
  state_->deallocate(block);
}

void CachingAllocator::record_stream(void* block, Stream stream) {
  const std::lock_guard lock(state_->mutex);
  state_->order.add_reader(state_->block_in_use(block), stream);
}

std::shared_ptr<void> CachingAllocator::hold(void* block) {
  auto held = std::make_shared<State::Held>(state_);
  const std::lock_guard lock(state_->mutex);
  ++held->blocks.emplace_back(&state_->block_in_use(block))->holds;
  return held;
}

std::shared_ptr<void> CachingAllocator::capture(Stream stream, const std::function<void()>& record) {
  auto held = std::make_shared<State::Held>(state_);
  const auto end = [this](StreamCache* cache) {
    const std::lock_guard lock(state_->mutex);
    state_->order.end_capture(*cache);
  };
  std::unique_lock lock(state_->mutex);
  StreamCache& cache = state_->order.cache_of(stream);
  state_->order.begin_capture(cache, held->blocks);
  lock.unlock();
  const std::unique_ptr<StreamCache, decltype(end)> capturing(&cache, end);
  record();
  return held;
}

void CachingAllocator::fence(Stream stream) noexcept {
  const std::lock_guard lock(state_->mutex);
  try {
    if (!state_->driver->capturing(stream)) state_->order.fence(state_->order.cache_of(stream));
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // Without the mark, a release waits for the whole device.
  }
}

void CachingAllocator::trim() {
  const std::lock_guard lock(state_->mutex);
  state_->trim();
}

std::size_t CachingAllocator::available() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<Block*> releasable;
  std::size_t largest_cached = 0;
  state_->order.for_each_list([&](const heap::FreeLists& lists) {
    const std::vector<Block*> more = state_->heap.releasable(lists);
    releasable.insert(releasable.end(), more.begin(), more.end());
    lists.for_each(largest_cached, [&](const Block* block) {
      if (block->segment->paged) largest_cached = std::max(largest_cached, block->size);
    });
  });
  return std::max(largest_cached, state_->heap.room_after(releasable));
}

AllocatorStatistics CachingAllocator::statistics() const {
  const std::lock_guard lock(state_->mutex);
  return state_->statistics;
}

void CachingAllocator::reset_peaks() {
  const std::lock_guard lock(state_->mutex);
  state_->statistics.peak_in_use = state_->statistics.in_use;
  state_->statistics.peak_reserved = state_->statistics.reserved;
}

}  // namespace trainer
