#pragma once

#include <cstddef>

// What a host program may do to the library's threads: give one a small stack, cancel it, or fork and leave
// all but one behind.
namespace trainer::internal {

/// Calls work(argument), which must not throw, with at least so many bytes of stack: here if this thread has
/// them left, and otherwise on a thread of its own. Throws OutOfMemory if there is no room for one.
void call_with_stack(std::size_t bytes, void* (*work)(void*), void* argument);

/// Puts off pthread_cancel while it lives. Cancelling unwinds the thread from within any call that may block,
/// which a destructor can't survive, nor work that other threads or a driver have a hand in.
class NoCancellation {
 public:
  NoCancellation() noexcept;
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation();

 private:
  int previous_ = 0;
};

/// The process that made an object. A forked child inherits the object, but not its threads, its GPU or its
/// place among the ranks, and must leave those alone.
class HomeProcess {
 public:
  HomeProcess() noexcept;
  /// Makes no system call.
  bool is_this_one() const noexcept;

 private:
  unsigned forks_;
};

}  // namespace trainer::internal
