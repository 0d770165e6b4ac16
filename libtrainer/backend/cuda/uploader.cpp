#include "uploader.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace trainer::internal::cuda {
namespace {

// Below this, a transfer takes less time than handing it from one stream to another.
constexpr std::size_t smallest_overlapped = 1_MiB;

}  // namespace

Uploader::Uploader(const Device& device, CachingAllocator& pinned) : device_(device), pinned_(pinned) {}

void Uploader::release() noexcept {
  // Every transfer on the bus is awaited by the context's stream, on which these are freed.
  for (Slot& slot : slots_) pinned_.deallocate(std::exchange(slot.memory, nullptr));
  device_.allocator->deallocate(std::exchange(landing_, nullptr));
  capacity_ = 0;
}

void Uploader::grow(std::size_t bytes) {
  release();
  const std::size_t capacity =
      std::max(64_KiB, round_up(bytes, std::max<std::size_t>(std::bit_floor(bytes) / 2, 1)));
  for (Slot& slot : slots_) slot.memory = static_cast<std::byte*>(pinned_.allocate(capacity, device_.home));
  capacity_ = capacity;
  // Overlap is a luxury: it takes memory only where there is plenty.
  if (bytes < smallest_overlapped || device_.allocator->available() < 16 * capacity) return;
  landing_ = device_.allocator->allocate(capacity, device_.home, Use::workspace);
  TRAINER_CUDA(cudaEventRecord(landing_free_.get(), device_.home));
}

const Uploader::Slot& Uploader::fill_slot(std::size_t bytes, const std::function<void(std::byte*)>& fill) {
  if (bytes > capacity_) grow(bytes);
  const Slot& slot = slots_[next_];
  next_ = (next_ + 1) % slots_.size();
  TRAINER_CUDA(cudaEventSynchronize(slot.read.get()));
  fill(slot.memory);
  return slot;
}

void Uploader::send_on_bus(const Slot& slot, void* to, std::size_t bytes, cudaEvent_t to_is_free,
                           const std::function<void()>& read) {
  TRAINER_CUDA(cudaStreamWaitEvent(bus_.get(), to_is_free, 0));
  TRAINER_CUDA(cudaMemcpyAsync(to, slot.memory, bytes, cudaMemcpyHostToDevice, bus_.get()));
  TRAINER_CUDA(cudaEventRecord(slot.read.get(), bus_.get()));
  TRAINER_CUDA(cudaStreamWaitEvent(device_.home, slot.read.get(), 0));
  read();
  TRAINER_CUDA(cudaEventRecord(to_is_free, device_.home));
}

void Uploader::upload(void* to, std::size_t bytes, const std::function<void(std::byte*)>& fill) {
  const Slot& slot = fill_slot(bytes, fill);
  if (landing_ == nullptr || bytes < smallest_overlapped) {
    TRAINER_CUDA(cudaMemcpyAsync(to, slot.memory, bytes, cudaMemcpyHostToDevice, device_.home));
    TRAINER_CUDA(cudaEventRecord(slot.read.get(), device_.home));
    return;
  }
  send_on_bus(slot, landing_, bytes, landing_free_.get(), [&] {
    TRAINER_CUDA(cudaMemcpyAsync(to, landing_, bytes, cudaMemcpyDeviceToDevice, device_.home));
  });
}

void Uploader::upload_ahead(void* to, bool is_new, std::size_t bytes,
                            const std::function<void(std::byte*)>& fill, const std::function<void()>& read) {
  if (is_new) TRAINER_CUDA(cudaEventRecord(ahead_free_.get(), device_.home));
  send_on_bus(fill_slot(bytes, fill), to, bytes, ahead_free_.get(), read);
}

}  // namespace trainer::internal::cuda
