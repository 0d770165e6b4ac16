#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "device.hpp"

namespace trainer::internal::cuda {

/// Moves batches to the device through a ring of pinned buffers, which lets the host run a few steps ahead
/// and no further. A large batch crosses the bus on a stream of its own while the last step computes.
class Uploader {
 public:
  Uploader(const Device& device, CachingAllocator& pinned);
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader() { release(); }

  void upload(void* to, std::size_t bytes, const std::function<void(std::byte*)>& fill);
  /// The same into a buffer that only the work queued by `read` ever reads. Unless the buffer is new, the
  /// transfer waits for nothing but the last such work.
  void upload_ahead(void* to, bool is_new, std::size_t bytes, const std::function<void(std::byte*)>& fill,
                    const std::function<void()>& read);
  /// Returns the buffers to their allocators.
  void release() noexcept;

 private:
  struct Slot {
    std::byte* memory = nullptr;
    OwnedEvent read = make_event();
  };

  void grow(std::size_t bytes);
  const Slot& fill_slot(std::size_t bytes, const std::function<void(std::byte*)>& fill);
  void send_on_bus(const Slot& slot, void* to, std::size_t bytes, cudaEvent_t to_is_free,
                   const std::function<void()>& read);

  const Device& device_;
  CachingAllocator& pinned_;
  std::array<Slot, 3> slots_;
  std::size_t next_ = 0;
  std::size_t capacity_ = 0;
  OwnedStream bus_ = make_stream();
  void* landing_ = nullptr;  // on the device: where a large batch waits until the arena is free for it
  OwnedEvent landing_free_ = make_event();
  OwnedEvent ahead_free_ = make_event();
};

}  // namespace trainer::internal::cuda
