#include "failing_heap.hpp"

#include <cstdlib>
#include <new>

namespace {
thread_local long successes_left = -1;
}

test::FailingHeap::FailingHeap(long successes) { successes_left = successes; }
test::FailingHeap::~FailingHeap() { successes_left = -1; }

// All forms without an alignment are replaced, since a sanitizer's own don't call each other.
#pragma GCC visibility push(default)
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(bytes); }
void* operator new[](std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(bytes); }
void* operator new(std::size_t bytes) {
  const bool fails = successes_left == 0;
  if (successes_left >= 0) --successes_left;
  void* block = fails ? nullptr : std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void* operator new[](std::size_t bytes) { return operator new(bytes); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete[](void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
void operator delete[](void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
#pragma GCC visibility pop
