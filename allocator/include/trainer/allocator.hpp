#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include <trainer/error.hpp>

namespace trainer {

/// A cudaStream_t; null on the CPU.
using Stream = void*;

/// What a block is for, as the memory report and out-of-memory errors list it.
enum class Use { other, parameters, gradients, optimizer_state, activations, workspace };
inline constexpr std::size_t use_count = 6;

/// "parameters", "optimizer state" and so on.
TRAINER_API std::string_view to_string(Use use);

/// Memory, events and stream ids: all that the allocator asks of a device. See <trainer/driver.hpp>.
class Driver;

/// Plain host memory. <trainer/cuda_driver.hpp> has the drivers for device, pinned and managed memory.
TRAINER_API std::shared_ptr<Driver> make_host_driver();

/// A host program's own allocator, to take memory from in place of the driver.
class Upstream {
 public:
  virtual ~Upstream() = default;
  /// Memory aligned to 256 bytes that work queued on `stream` from now on may use. Without room, returns
  /// null or throws std::bad_alloc.
  virtual void* allocate(std::size_t bytes, Stream stream) = 0;
  /// Called only once no queued work uses the memory.
  virtual void deallocate(void* memory, std::size_t bytes) noexcept = 0;
  /// How much more allocate() could give, if that is known.
  virtual std::size_t available() const { return SIZE_MAX; }
};

struct AllocatorOptions {
  std::size_t limit = 0;  ///< The most bytes to hold, in use and cached together; 0 for no limit.
  bool caching = true;    ///< False makes each block an allocation of its own, for sanitizers.
  std::shared_ptr<Upstream> upstream{};
};

/// Exact counts, in bytes unless named otherwise.
struct AllocatorStatistics {
  std::size_t in_use = 0;  ///< As asked for, before rounding.
  std::size_t peak_in_use = 0;
  std::size_t reserved = 0;  ///< Taken from the driver or upstream: in use and cached together.
  std::size_t peak_reserved = 0;
  std::size_t limit = 0;
  std::size_t blocks = 0;                       ///< How many are in use.
  std::size_t driver_allocations = 0;           ///< How often `reserved` has grown.
  std::size_t invalid_frees = 0;                ///< Calls of deallocate() that were ignored.
  std::array<std::size_t, use_count> by_use{};  ///< Adds up to `in_use`.

  std::size_t of(Use use) const { return by_use[static_cast<std::size_t>(use)]; }
  std::size_t cached() const { return reserved - in_use; }
};

/// A stream-ordered cache over a driver's memory. Any thread may make any call.
///
/// A freed block serves its own stream again at once, and other streams once an event shows that the work
/// queued before the free is done. Pinned and managed blocks always wait for that event, since the host may
/// write to them. A stream must live until its blocks have been freed; its work may still be running then.
class TRAINER_API CachingAllocator {
 public:
  explicit CachingAllocator(std::shared_ptr<Driver> driver, const AllocatorOptions& options = {});
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;
  /// Once nothing is held for a graph, waits for queued work and releases all memory, blocks in use included.
  ~CachingAllocator();

  /// A block aligned to 256 bytes that work queued on `stream` from now on may use. Before it throws
  /// OutOfMemory, it waits for all freed blocks, releases the cache and tries again.
  void* allocate(std::size_t bytes, Stream stream = nullptr, Use use = Use::other);
  /// Work already queued on the block's stream may still use it. Null is ignored; so is anything else that
  /// isn't a block in use, which the statistics count.
  void deallocate(void* block) noexcept;
  /// Declares that another stream uses the block too: after the free, it waits for that stream as well.
  void record_stream(void* block, Stream stream);

  /// Puts off the effect of deallocate() on this block for as long as the result lives.
  [[nodiscard]] std::shared_ptr<void> hold(void* block);
  /// Runs `record`, which begins and ends the capture of a graph on `stream`, and holds every block of that
  /// stream that it allocates or frees. Drop the result after the graph's last launch on `stream` is queued.
  [[nodiscard]] std::shared_ptr<void> capture(Stream stream, const std::function<void()>& record);

  /// Marks the work queued on a stream so far. An allocator that has only seen one stream records no events,
  /// and can't know whether a stream without blocks still exists; so unless this is called after the last
  /// free, releasing that stream's cache waits for the whole device.
  void fence(Stream stream) noexcept;
  /// Waits for the work that may use cached memory, and gives that memory back to the driver.
  void trim();

  /// About the largest block that allocate() could give now, within the limit and the device's free memory.
  std::size_t available() const;
  AllocatorStatistics statistics() const;
  /// Starts both peaks again from the present figures.
  void reset_peaks();

 private:
  class State;
  std::shared_ptr<State> state_;
};

inline namespace literals {
constexpr std::size_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr std::size_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr std::size_t operator""_GiB(unsigned long long count) { return count << 30U; }
}  // namespace literals

}  // namespace trainer
