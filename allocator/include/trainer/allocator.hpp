#pragma once

#include <cstddef>
#include <memory>

#include <trainer/error.hpp>

namespace trainer {

/// A cudaStream_t; null on the CPU.
using Stream = void*;

/// What a block is for, as the memory report and out-of-memory errors list it.
enum class Use { other, parameters, gradients, optimizer_state, activations, workspace };

/// Memory, events and stream ids: all that the allocator asks of a device.
class Driver;

/// A host program's own allocator, to take memory from in place of the driver.
class Upstream;

struct AllocatorOptions {
  std::size_t limit = 0;  ///< The most bytes to hold, in use and cached together; 0 for no limit.
  bool caching = true;    ///< False makes each block an allocation of its own, for sanitizers.
  std::shared_ptr<Upstream> upstream;
};

TRAINER_API std::shared_ptr<Driver> make_host_driver();

class TRAINER_API CachingAllocator {
 public:
  explicit CachingAllocator(std::shared_ptr<Driver> driver, const AllocatorOptions& options = {});
  ~CachingAllocator();

  /// A block aligned to 256 bytes that work queued on `stream` from now on may use. Throws OutOfMemory.
  void* allocate(std::size_t bytes, Stream stream = nullptr, Use use = Use::other);
  /// Work already queued on the block's stream may still use it.
  void deallocate(void* block) noexcept;
  /// Gives all cached memory back to the driver.
  void trim();
  /// About the largest block that allocate() could give now, within the limit and the device's free memory.
  std::size_t available() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

inline namespace literals {
constexpr std::size_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr std::size_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr std::size_t operator""_GiB(unsigned long long count) { return count << 30U; }
}  // namespace literals

}  // namespace trainer
