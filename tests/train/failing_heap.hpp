#pragma once

namespace test {

/// While it lives, this thread's operator new fails once, after that many calls have succeeded.
class FailingHeap {
 public:
  explicit FailingHeap(long successes);
  FailingHeap(const FailingHeap&) = delete;
  FailingHeap& operator=(const FailingHeap&) = delete;
  ~FailingHeap();
};

}  // namespace test
