#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <trainer/allocator.hpp>
#include <trainer/detail/concat.hpp>
#include <trainer/driver.hpp>

namespace trainer {

/// One library's handles, as the registry makes and keeps them.
struct HandleKind {
  std::string name;
  std::size_t cap = 4;
  /// Graphs captured with a handle may use it long after the lease. So below the cap a stream keeps its
  /// handle until retire(), and trim() destroys none.
  bool serves_graphs = false;
  std::function<void*()> create;  ///< Throws OutOfMemory if there is no room.
  std::function<void(void* handle, Stream stream)> bind;
  std::function<void(void* handle)> destroy;  ///< Must not throw.
  /// How long a lease waits while other threads hold every handle.
  std::chrono::milliseconds patience = std::chrono::seconds(60);
};

/// A capped pool of one library's handles on one device. Any thread may make any call.
class HandleRegistry {
  struct Entry {
    void* handle = nullptr;              // null while it is being made
    Driver::Event last_work = nullptr;   // recorded as each lease ends
    std::optional<std::uint64_t> owner;  // the id of the stream that used it last
    std::thread::id holder;              // no thread while it is idle
  };
  using Place = std::list<Entry>::iterator;

 public:
  /// The sole use of a handle whose stream is set. The stream and the registry must outlive it.
  class Lease {
   public:
    Lease(Lease&& other) noexcept
        : registry_(std::exchange(other.registry_, nullptr)), entry_(other.entry_), stream_(other.stream_) {}
    Lease& operator=(Lease&&) = delete;
    ~Lease() {
      if (registry_ != nullptr) registry_->give_back(entry_, stream_);
    }
    void* get() const { return entry_->handle; }

   private:
    friend HandleRegistry;
    Lease(HandleRegistry* registry, Place entry) : registry_(registry), entry_(entry) {}

    HandleRegistry* registry_;
    Place entry_;
    std::optional<Stream> stream_;  // none until the handle is ready for it
  };

  HandleRegistry(std::shared_ptr<Driver> driver, HandleKind kind)
      : driver_(std::move(driver)), kind_(std::move(kind)) {}
  HandleRegistry(const HandleRegistry&) = delete;
  HandleRegistry& operator=(const HandleRegistry&) = delete;
  ~HandleRegistry() {
    for (Entry& entry : entries_) destroy(entry);
  }

  /// Work queued with the handle comes after all that earlier leases queued with it. If a new handle finds no
  /// room, `cache` is trimmed for a second try.
  Lease lease(Stream stream, CachingAllocator* cache = nullptr) {
    std::optional<std::uint64_t> id;
    if (!driver_->capturing(stream)) id = driver_->stream_id(stream);
    Lease lease(this, claim(id));
    Entry& entry = *lease.entry_;
    if (entry.handle == nullptr) {
      try {
        create(entry);
      } catch (const OutOfMemory&) {
        if (cache == nullptr) throw;
        cache->trim();
        create(entry);
      }
    } else if (!id || entry.owner != id) {
      // The host waits, not the stream: that also bounds the workspaces in flight, and suits a capture.
      driver_->wait(entry.last_work);
    }
    kind_.bind(entry.handle, stream);
    const std::lock_guard lock(mutex_);
    if (id) entry.owner = id;
    lease.stream_ = stream;
    return lease;
  }

  /// Frees a stream's handles for others. Call it once the stream's graphs have run for the last time.
  void retire(Stream stream) {
    const std::uint64_t id = driver_->stream_id(stream);
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      if (is_idle(entry) && entry.owner == id) entry.owner.reset();
    }
  }

  /// Destroys the handles that are not leased, once their work is done.
  void trim() {
    if (kind_.serves_graphs) return;
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const bool idle = is_idle(*entry);
      if (idle) destroy(*entry);
      entry = idle ? entries_.erase(entry) : std::next(entry);
    }
  }

  std::size_t size() const {
    const std::lock_guard lock(mutex_);
    return entries_.size();
  }

 private:
  static bool is_idle(const Entry& entry) { return entry.holder == std::thread::id(); }

  Place claim(std::optional<std::uint64_t> id) {
    const std::thread::id self = std::this_thread::get_id();
    std::unique_lock lock(mutex_);
    const auto has_room = [&] {
      return entries_.size() < kind_.cap || std::any_of(entries_.begin(), entries_.end(), is_idle);
    };
    const auto is_own = [&](const Entry& entry) { return entry.holder == self; };
    if (!has_room() && (std::all_of(entries_.begin(), entries_.end(), is_own) ||
                        !returned_.wait_for(lock, kind_.patience, has_room))) {
      throw Unavailable(detail::concat("all ", kind_.cap, ' ', kind_.name,
                                       " handles are leased; end a lease as soon as its work is queued"));
    }

    // Entries are in the order of their return, so the first that suits has been idle longest.
    const auto first_idle = [&](auto suits) {
      return std::find_if(entries_.begin(), entries_.end(),
                          [&](const Entry& entry) { return is_idle(entry) && suits(entry); });
    };
    auto entry = first_idle([&](const Entry& idle) { return id && idle.owner == id; });
    if (entry == entries_.end()) {
      entry = first_idle([&](const Entry& idle) {
        return kind_.serves_graphs ? !idle.owner : driver_->done(idle.last_work);
      });
    }
    // A capture takes a handle that exists if it can, since making one may break the capture.
    if (entry == entries_.end() && (!id || entries_.size() >= kind_.cap)) {
      entry = first_idle([](const Entry&) { return true; });
    }
    if (entry == entries_.end()) entry = entries_.emplace(entry);
    entry->holder = self;
    return entry;
  }

  void create(Entry& entry) {
    if (entry.last_work == nullptr) entry.last_work = driver_->create_event();
    if (entry.last_work == nullptr) {
      throw OutOfMemory(detail::concat("no memory for the event of a ", kind_.name, " handle; free some"));
    }
    entry.handle = kind_.create();
  }

  void give_back(Place entry, std::optional<Stream> stream) noexcept {
    try {
      if (stream && !driver_->capturing(*stream)) driver_->record(entry->last_work, *stream);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The device has failed, as its next call will say.
    }
    const std::lock_guard lock(mutex_);
    if (entry->handle == nullptr) {
      destroy(*entry);
      entries_.erase(entry);
    } else {
      entry->holder = {};
      entries_.splice(entries_.end(), entries_, entry);
    }
    returned_.notify_all();
  }

  void destroy(Entry& entry) noexcept {
    if (entry.last_work == nullptr) return;
    try {
      driver_->wait(entry.last_work);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // A failed device runs no more work.
    }
    if (entry.handle != nullptr) kind_.destroy(entry.handle);
    driver_->destroy_event(entry.last_work);
  }

  std::shared_ptr<Driver> driver_;
  HandleKind kind_;
  mutable std::mutex mutex_;
  std::condition_variable returned_;
  std::list<Entry> entries_;
};

}  // namespace trainer
