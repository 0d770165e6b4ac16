#pragma once

// What a host program may do to the library's threads: cancel one, or fork and leave all but one behind.
namespace trainer::internal {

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
