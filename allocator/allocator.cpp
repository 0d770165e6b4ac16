#include <algorithm>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <unordered_map>

#include <trainer/allocator.hpp>
#include <trainer/detail/concat.hpp>

namespace trainer {

class Driver {};

std::shared_ptr<Driver> make_host_driver() { return std::make_shared<Driver>(); }

class CachingAllocator::State {
 public:
  std::mutex mutex;
  std::unordered_map<void*, std::size_t> sizes;
  std::size_t room = 0;
};

CachingAllocator::CachingAllocator(std::shared_ptr<Driver>, const AllocatorOptions& options)
    : state_(std::make_unique<State>()) {
  state_->room = options.limit != 0 ? options.limit : std::numeric_limits<std::size_t>::max() / 2;
}

CachingAllocator::~CachingAllocator() = default;

void* CachingAllocator::allocate(std::size_t bytes, Stream, Use) {
  const std::lock_guard lock(state_->mutex);
  const std::size_t size = std::max<std::size_t>((bytes + 255) / 256, 1) * 256;
  void* block = std::max(bytes, size) <= state_->room ? std::aligned_alloc(256, size) : nullptr;
  if (block == nullptr) throw OutOfMemory(detail::concat("can't allocate ", detail::format_bytes(bytes)));
  state_->sizes[block] = size;
  state_->room -= size;
  return block;
}

void CachingAllocator::deallocate(void* block) noexcept {
  const std::lock_guard lock(state_->mutex);
  if (auto entry = state_->sizes.extract(block)) state_->room += entry.mapped();
  std::free(block);
}

void CachingAllocator::trim() {}

std::size_t CachingAllocator::available() const {
  const std::lock_guard lock(state_->mutex);
  return state_->room;
}

}  // namespace trainer
