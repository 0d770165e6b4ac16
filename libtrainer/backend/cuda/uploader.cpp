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

void Uploader::upload(void* to, std::size_t bytes, const std::function<void(std::byte*)>& fill) {
  if (bytes > capacity_) grow(bytes);
  const Slot& slot = slots_[next_];
  next_ = (next_ + 1) % slots_.size();
  TRAINER_CUDA(cudaEventSynchronize(slot.read.get()));
  fill(slot.memory);

  if (landing_ == nullptr || bytes < smallest_overlapped) {
    TRAINER_CUDA(cudaMemcpyAsync(to, slot.memory, bytes, cudaMemcpyHostToDevice, device_.home));
    TRAINER_CUDA(cudaEventRecord(slot.read.get(), device_.home));
    return;
  }
  TRAINER_CUDA(cudaStreamWaitEvent(bus_.get(), landing_free_.get(), 0));
  TRAINER_CUDA(cudaMemcpyAsync(landing_, slot.memory, bytes, cudaMemcpyHostToDevice, bus_.get()));
  TRAINER_CUDA(cudaEventRecord(slot.read.get(), bus_.get()));
  TRAINER_CUDA(cudaStreamWaitEvent(device_.home, slot.read.get(), 0));
  TRAINER_CUDA(cudaMemcpyAsync(to, landing_, bytes, cudaMemcpyDeviceToDevice, device_.home));
  TRAINER_CUDA(cudaEventRecord(landing_free_.get(), device_.home));
}

}  // namespace trainer::internal::cuda
