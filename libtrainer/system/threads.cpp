#include "internal/threads.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include <trainer/detail/messages.hpp>

namespace trainer::internal {
namespace {

/// How many forks lie between the first call and this process.
unsigned count_forks() noexcept {
  static std::atomic<unsigned> forks;
  // It fails only for a lack of memory, and a child then takes itself for its parent.
  [[maybe_unused]] static const int status = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

/// 0 if that is unknown, as on a coroutine's own stack.
std::size_t stack_left() {
  thread_local void* lowest = nullptr;  // kept, since for the main thread it is read from a file
  thread_local std::size_t size = 0;
  if (pthread_attr_t attributes; size == 0 && pthread_getattr_np(pthread_self(), &attributes) == 0) {
    if (pthread_attr_getstack(&attributes, &lowest, &size) != 0) size = 0;
    pthread_attr_destroy(&attributes);
  }
  const std::size_t left =
      reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<std::uintptr_t>(lowest);
  return left <= size ? left : 0;
}

}  // namespace

void call_with_stack(std::size_t bytes, void* (*work)(void*), void* argument) {
  const NoCancellation whole;
  if (stack_left() >= bytes) return static_cast<void>(work(argument));
  pthread_attr_t attributes;
  pthread_t thread{};
  pthread_attr_init(&attributes);
  const bool started = pthread_attr_setstacksize(&attributes, bytes) == 0 &&
                       pthread_create(&thread, &attributes, work, argument) == 0;
  pthread_attr_destroy(&attributes);
  require<OutOfMemory>(started, "this thread's stack is too small, and there is no room for another thread");
  pthread_join(thread, nullptr);
}

NoCancellation::NoCancellation() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }

NoCancellation::~NoCancellation() { pthread_setcancelstate(previous_, &previous_); }

HomeProcess::HomeProcess() noexcept : forks_(count_forks()) {}

bool HomeProcess::is_this_one() const noexcept { return forks_ == count_forks(); }

}  // namespace trainer::internal
