#include "internal/zero_pages.hpp"

#include <sys/mman.h>

namespace trainer::internal {

std::shared_ptr<void> zero_pages(std::size_t bytes) {
  void* pages =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  return {pages, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

}  // namespace trainer::internal
