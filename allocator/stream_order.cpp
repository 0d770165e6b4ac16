#include "internal/stream_order.hpp"

#include <algorithm>

#include <trainer/detail/messages.hpp>

namespace trainer::heap {
namespace {

constexpr std::size_t max_spare_events = 32;

template <class Visit>
void for_each_event(Block& block, Visit visit) {
  visit(block.event);
  for (Reader& reader : block.readers) visit(reader.event);
}

}  // namespace

StreamOrder::StreamOrder(Driver& driver, Heap& heap, bool caching)
    : driver_(driver),
      heap_(heap),
      queues_work_(driver.traits().queues_work),
      always_waits_(queues_work_ && (driver.traits().shared_with_host || !caching)) {
  spare_events_.reserve(max_spare_events);
}

StreamOrder::~StreamOrder() {
  for (auto& [id, cache] : caches_) {
    // The streams of blocks that were never freed may be gone by now.
    if (std::exchange(cache.in_use, 0) > 0) cache.unfenced = queues_work_;
  }
  try {
    settle_all();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // A device that has failed or shut down runs no more work.
  }
  for (auto& [id, cache] : caches_) recycle(cache.fence);
  for (Block* block = waiting_; block != nullptr; block = block->next) {
    for_each_event(*block, [&](Driver::Event& event) { recycle(event); });
  }
  for (Driver::Event event : spare_events_) driver_.destroy_event(event);
}

StreamCache& StreamOrder::cache_of(Stream stream) {
  const std::uint64_t id = id_of(stream);
  if (recent_ == nullptr || recent_->id != id) {
    several_streams_ = several_streams_ || recent_ != nullptr;
    recent_ = &caches_[id];
    recent_->id = id;
  }
  recent_->stream = stream;
  return *recent_;
}

void StreamOrder::begin_capture(StreamCache& cache, std::vector<Block*>& captured) {
  require(cache.captured == nullptr, "a capture is under way on this stream; end it first");
  capturing_.push_back(&cache);
  cache.captured = &captured;
}

void StreamOrder::end_capture(StreamCache& cache) noexcept {
  std::erase(capturing_, &cache);
  cache.captured = nullptr;
}

void StreamOrder::add_reader(Block& block, Stream stream) {
  const std::uint64_t id = id_of(stream);
  const auto same = [&](const Reader& reader) { return reader.id == id; };
  if (id != block.owner->id && std::none_of(block.readers.begin(), block.readers.end(), same)) {
    block.readers.push_back({stream, id});
  }
}

void StreamOrder::retire(Block* block) noexcept {
  StreamCache& cache = *block->owner;
  if (always_waits_ || !block->readers.empty()) {
    block->event = record(cache.stream, cache.id);
    for (Reader& reader : block->readers) reader.event = record(reader.stream, reader.id);
    for_each_event(*block, [&](Driver::Event event) { block->unfenced |= event == nullptr; });
    block->next = std::exchange(waiting_, block);
  } else {
    heap_.give(cache.blocks, block);
    cache.unfenced = queues_work_;
  }
  if (--cache.in_use == 0 && several_streams_) fence(cache);
}

void StreamOrder::fence(StreamCache& cache) noexcept {
  if (!cache.unfenced || cache.captured != nullptr) return;
  recycle(cache.fence);
  cache.fence = record(cache.stream, cache.id);
  cache.unfenced = cache.fence == nullptr;
}

void StreamOrder::collect(const StreamCache* own) {
  for (Block** link = &waiting_; *link != nullptr;) {
    if (is_quiet(**link)) {
      heap_.give(idle_, std::exchange(*link, (*link)->next));
    } else {
      link = &(*link)->next;
    }
  }
  for (auto entry = caches_.begin(); entry != caches_.end();) {
    StreamCache& cache = entry->second;
    const bool emptied = &cache != own && cache.captured == nullptr && is_quiet(cache);
    if (emptied) heap_.move_all(cache.blocks, idle_);
    entry = emptied && cache.in_use == 0 && &cache != recent_ ? caches_.erase(entry) : std::next(entry);
  }
}

bool StreamOrder::settle(StreamCache& cache) {
  fence(cache);
  if (cache.unfenced) return false;
  if (cache.fence != nullptr) driver_.wait(cache.fence);
  recycle(cache.fence);
  return true;
}

void StreamOrder::settle_all() {
  bool uncovered = false;
  for (auto& [id, cache] : caches_) {
    uncovered |= (cache.unfenced && cache.in_use == 0) || !settle(cache);
  }
  for (Block* block = waiting_; block != nullptr; block = block->next) {
    uncovered |= block->unfenced;
    for_each_event(*block, [&](Driver::Event event) {
      if (event != nullptr) driver_.wait(event);
    });
  }
  if (!uncovered || !capturing_.empty()) return;

  driver_.synchronize();
  for (auto& [id, cache] : caches_) cache.unfenced = false;
  for (Block* block = waiting_; block != nullptr; block = block->next) block->unfenced = false;
}

// Null if no event can be had, or if it would not mark that stream's work: the stream is capturing, or its
// name means another stream on this thread, as cudaStreamPerThread does.
Driver::Event StreamOrder::record(Stream stream, std::uint64_t id) noexcept {
  Driver::Event event = nullptr;
  try {
    if (driver_.capturing(stream) || driver_.stream_id(stream) != id) return nullptr;
    if (spare_events_.empty()) {
      event = driver_.create_event();
    } else {
      event = spare_events_.back();
      spare_events_.pop_back();
    }
    if (event != nullptr) driver_.record(event, stream);
  } catch (...) {
    recycle(event);  // a lasting failure is reported by the wait for the device
  }
  return event;
}

void StreamOrder::recycle(Driver::Event& event) noexcept {
  if (event == nullptr) return;
  if (spare_events_.size() < max_spare_events) {
    spare_events_.push_back(event);
  } else {
    driver_.destroy_event(event);
  }
  event = nullptr;
}

bool StreamOrder::is_quiet(StreamCache& cache) {
  if (cache.blocks.any() == nullptr) {
    cache.unfenced = false;
  } else {
    if (cache.in_use > 0) fence(cache);
    if (cache.unfenced || (cache.fence != nullptr && !driver_.done(cache.fence))) return false;
  }
  recycle(cache.fence);
  return true;
}

bool StreamOrder::is_quiet(Block& block) {
  bool quiet = !block.unfenced;
  for_each_event(block, [&](Driver::Event& event) {
    if (event != nullptr && driver_.done(event)) recycle(event);
    quiet = quiet && event == nullptr;
  });
  if (quiet) block.readers.clear();
  return quiet;
}

std::uint64_t StreamOrder::id_of(Stream stream) const {
  for (const StreamCache* cache : capturing_) {
    if (cache->stream == stream) return cache->id;
  }
  return driver_.stream_id(stream);
}

}  // namespace trainer::heap
