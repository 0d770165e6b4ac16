#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <trainer/allocator.hpp>

namespace trainer {

/// One kind of memory on one device, with that device's events and stream ids. Calls come from any thread.
/// A lack of memory is a null or false result; any other failure is a DeviceError. The defaults suit a
/// device without virtual memory that does its work at once.
class Driver {
 public:
  using Event = void*;

  struct Traits {
    std::string name;               ///< For messages: "cuda:0", "the host".
    std::size_t page = 0;           ///< The unit of map(), a multiple of 256; 0 without virtual memory.
    bool queues_work = false;       ///< Whether streams and events mean anything.
    bool shared_with_host = false;  ///< The host may write to a new block without regard to its stream.
  };
  struct Capacity {
    std::size_t free = 0;  ///< A hint: other processes take and give memory at any time.
    std::size_t total = 0;
  };

  virtual ~Driver() = default;

  virtual Traits traits() const = 0;
  virtual Capacity capacity() = 0;

  /// A plain segment, aligned to 256 bytes.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void deallocate(void* segment, std::size_t bytes) noexcept = 0;

  /// Addresses with no memory behind them. Sizes and addresses in these four calls are whole pages.
  virtual void* reserve(std::size_t /*bytes*/) { return nullptr; }
  virtual void unreserve(void* /*range*/, std::size_t /*bytes*/) noexcept {}
  /// Puts memory behind all of the pages, or none.
  virtual bool map(void* /*first*/, std::size_t /*bytes*/) { return false; }
  /// Takes any run of mapped pages, however they were mapped.
  virtual void unmap(void* /*first*/, std::size_t /*bytes*/) noexcept {}

  /// Unlike a stream's address, this is never reused. Must not be asked of a capturing stream.
  virtual std::uint64_t stream_id(Stream /*stream*/) { return 0; }
  virtual bool capturing(Stream /*stream*/) { return false; }

  virtual Event create_event() { return nullptr; }
  virtual void destroy_event(Event /*event*/) noexcept {}
  /// Makes the event stand for the work queued on the stream so far.
  virtual void record(Event /*event*/, Stream /*stream*/) {}
  /// True also for an event that was never recorded.
  virtual bool done(Event /*event*/) { return true; }
  virtual void wait(Event /*event*/) {}
  /// Waits for all work on the device, that of destroyed streams included.
  virtual void synchronize() {}
};

}  // namespace trainer
