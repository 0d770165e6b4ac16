#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <trainer/driver.hpp>

#include "support/test.hpp"

namespace test {

inline void check_none(const std::vector<std::string>& faults) {
  CAPTURE(faults);
  CHECK(faults.empty());
}

/// A device whose addresses have no memory behind them, and whose work finishes only when a test or a wait
/// says so. It notes every broken rule in faults().
class SimulatedDriver final : public trainer::Driver {
 public:
  using Stream = trainer::Stream;

  struct Options {
    std::size_t total = std::size_t{1} << 30U;
    std::size_t page = std::size_t{2} << 20U;  ///< 0 for a device without virtual memory.
    bool shared_with_host = false;
  };
  /// The work queued on a stream up to some moment.
  struct Work {
    std::uint64_t stream = 0;
    std::uint64_t count = 0;
  };

  SimulatedDriver() = default;
  explicit SimulatedDriver(const Options& options) : options_(options) {}

  /// As in CUDA, a new stream gets the address of a destroyed one. Null is a stream too.
  Stream create_stream() {
    const Lock lock(mutex_);
    auto slot = std::find(slots_.begin(), slots_.end(), no_stream);
    if (slot == slots_.end()) slot = slots_.insert(slot, no_stream);
    *slot = queues_.size();
    queues_.emplace_back();
    return &*slot;
  }
  void destroy_stream(Stream stream) {
    const Lock lock(mutex_);
    *static_cast<std::uint64_t*>(stream) = no_stream;
  }
  void set_capturing(Stream stream, bool capturing) {
    const Lock lock(mutex_);
    queues_[id_of(stream)].capturing = capturing;
  }

  Work launch(Stream stream) {
    const Lock lock(mutex_);
    const std::uint64_t id = id_of(stream);
    return {id, ++queues_[id].queued};
  }
  bool finished(const Work& work) const {
    const Lock lock(mutex_);
    return queues_[work.stream].finished >= work.count;
  }
  void finish(const Work& work) {
    const Lock lock(mutex_);
    queues_[work.stream].finished = std::max(queues_[work.stream].finished, work.count);
  }

  /// Makes the nth request from now on for memory, addresses or an event fail; 0 for none.
  void fail_request(std::size_t nth) {
    const Lock lock(mutex_);
    until_failure_ = nth;
  }
  /// Counts a request; simulated libraries call this too.
  bool refuses() {
    const Lock lock(mutex_);
    if (until_failure_ == 0) return false;
    return --until_failure_ == 0;
  }
  bool failure_pending() const { return locked(until_failure_) > 0; }

  /// Memory taken by something else on the device.
  void set_foreign(std::size_t bytes) {
    const Lock lock(mutex_);
    foreign_ = bytes;
  }
  std::size_t used() const { return locked(used_); }
  std::size_t device_waits() const { return locked(device_waits_); }
  std::size_t records() const { return locked(records_); }
  std::vector<std::string> faults() const { return locked(faults_); }
  /// Whether all memory, addresses and events have come back.
  bool empty() const {
    const Lock lock(mutex_);
    return used_ == 0 && ranges_.empty() && events_.empty();
  }
  bool backed(const void* first, std::size_t bytes) const {
    const Lock lock(mutex_);
    auto range = ranges_.upper_bound(number(first));
    if (range == ranges_.begin()) return false;
    --range;
    if (number(first) + bytes > range->first + range->second.bytes) return false;
    if (!range->second.paged) return true;
    for (auto page = number(first) / options_.page; page * options_.page < number(first) + bytes; ++page) {
      if (!pages_.contains(page)) return false;
    }
    return true;
  }
  /// Told of memory that is about to go back.
  std::function<void(const void* first, std::size_t bytes)> on_release;

  Traits traits() const override {
    return {"the simulated device", options_.page, true, options_.shared_with_host};
  }
  Capacity capacity() override {
    const Lock lock(mutex_);
    return {options_.total - std::min(options_.total, used_ + foreign_), options_.total};
  }

  void* allocate(std::size_t bytes) override {
    const Lock lock(mutex_);
    if (refuses() || bytes > capacity().free) return nullptr;
    used_ += bytes;
    return add_range(bytes, false);
  }
  void deallocate(void* segment, std::size_t bytes) noexcept override {
    const Lock lock(mutex_);
    if (on_release) on_release(segment, bytes);
    remove_range(segment, {bytes, false});
    used_ -= bytes;
  }
  void* reserve(std::size_t bytes) override {
    const Lock lock(mutex_);
    return refuses() ? nullptr : add_range(bytes, true);
  }
  void unreserve(void* range, std::size_t bytes) noexcept override {
    const Lock lock(mutex_);
    const auto page = pages_.lower_bound(number(range) / options_.page);
    expect(page == pages_.end() || *page * options_.page >= number(range) + bytes, "unreserved mapped pages");
    remove_range(range, {bytes, true});
  }
  bool map(void* first, std::size_t bytes) override {
    const Lock lock(mutex_);
    if (refuses() || bytes > capacity().free) return false;
    for_pages(first, bytes, [&](std::uintptr_t page) { expect(pages_.insert(page).second, "mapped twice"); });
    expect(backed(first, bytes), "mapped outside a range");
    used_ += bytes;
    return true;
  }
  void unmap(void* first, std::size_t bytes) noexcept override {
    const Lock lock(mutex_);
    if (on_release) on_release(first, bytes);
    for_pages(first, bytes, [&](std::uintptr_t page) { expect(pages_.erase(page) == 1, "unmapped a hole"); });
    used_ -= bytes;
  }

  std::uint64_t stream_id(Stream stream) override {
    const Lock lock(mutex_);
    expect(!capturing(stream), "asked for the id of a capturing stream");
    return id_of(stream);
  }
  bool capturing(Stream stream) override {
    const Lock lock(mutex_);
    return queues_[id_of(stream)].capturing;
  }
  Event create_event() override {
    const Lock lock(mutex_);
    if (refuses()) return nullptr;
    auto work = std::make_unique<Work>();
    Event event = work.get();
    events_[event] = std::move(work);
    return event;
  }
  void destroy_event(Event event) noexcept override {
    const Lock lock(mutex_);
    expect(events_.erase(event) == 1, "destroyed an unknown event");
  }
  void record(Event event, Stream stream) override {
    const Lock lock(mutex_);
    const std::uint64_t id = stream_id(stream);
    *events_.at(event) = {id, queues_[id].queued};
    ++records_;
  }
  bool done(Event event) override {
    const Lock lock(mutex_);
    return finished(*events_.at(event));
  }
  void wait(Event event) override {
    const Lock lock(mutex_);
    finish(*events_.at(event));
  }
  void synchronize() override {
    const Lock lock(mutex_);
    ++device_waits_;
    for (Queue& queue : queues_) {
      expect(!queue.capturing, "waited for the device during a capture");
      queue.finished = queue.queued;
    }
  }

 private:
  using Lock = std::lock_guard<std::recursive_mutex>;
  static constexpr std::uint64_t no_stream = 0;
  struct Queue {
    std::uint64_t queued = 0;
    std::uint64_t finished = 0;
    bool capturing = false;
  };
  struct Range {
    std::size_t bytes = 0;
    bool paged = false;
    bool operator==(const Range&) const = default;
  };

  static std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }
  template <class T>
  T locked(const T& value) const {
    const Lock lock(mutex_);
    return value;
  }
  void expect(bool rule, const char* fault) {
    if (!rule) faults_.emplace_back(fault);
  }
  std::uint64_t id_of(Stream stream) {
    if (stream == nullptr) return 0;
    const std::uint64_t id = *static_cast<std::uint64_t*>(stream);
    expect(id != no_stream, "used a destroyed stream");
    return id;
  }
  // Ranges touch where they can, so that merging across them would show.
  void* add_range(std::size_t bytes, bool paged) {
    const std::size_t unit = paged ? options_.page : 256;
    const std::uintptr_t first = (next_address_ + unit - 1) / unit * unit;
    next_address_ = first + bytes;
    ranges_[first] = {bytes, paged};
    return reinterpret_cast<void*>(first);  // NOLINT(performance-no-int-to-ptr)
  }
  void remove_range(void* first, const Range& expected) {
    const auto range = ranges_.extract(number(first));
    expect(range && range.mapped() == expected, "gave back what was never given");
  }
  template <class Visit>
  void for_pages(void* first, std::size_t bytes, Visit visit) {
    expect(bytes > 0 && bytes % options_.page == 0 && number(first) % options_.page == 0, "not whole pages");
    for (std::size_t done = 0; done < bytes; done += options_.page)
      visit((number(first) + done) / options_.page);
  }

  mutable std::recursive_mutex mutex_;
  Options options_;
  std::deque<std::uint64_t> slots_;
  std::vector<Queue> queues_ = std::vector<Queue>(1);
  std::map<std::uintptr_t, Range> ranges_;
  std::set<std::uintptr_t> pages_;
  std::map<Event, std::unique_ptr<Work>> events_;
  std::vector<std::string> faults_;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 40U;
  std::size_t used_ = 0, foreign_ = 0, until_failure_ = 0, device_waits_ = 0, records_ = 0;
};

}  // namespace test
