#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "internal/processors.hpp"
#include "internal/threads.hpp"

namespace trainer::internal {

/// Where threads wait for a condition on atomics: awake for about the cost of a wake-up, then asleep.
class Waiters {
 public:
  template <class Condition>
  void wait_until(Condition holds) {
    if (holds()) return;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    do {
      for (int look = 0; look < 16; ++look) {
        pause_processor();
        if (holds()) return;
      }
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, holds);
    --sleepers_;
  }

  /// Call after making the condition true.
  void wake(int most);

 private:
  static constexpr std::chrono::microseconds patience{100};

  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

/// A context's threads, which start when work first needs them, in a forked child too.
///
/// The caller works too, and takes whatever no other thread has begun. So it never waits for a thread to
/// wake up, and a busy machine costs it little.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }
  /// How many threads it pays to give work that takes as long as this many operations of a GEMM.
  int threads_for(double flops) const;

  /// Calls function(task, worker) for each task, begun in order, on up to `workers` threads. Calls that
  /// overlap differ in `worker`, which is below `workers`. The function must not throw.
  template <class Function>
  void for_each(int tasks, int workers, const Function& function) {
    if (workers <= 1 || tasks <= 1) {
      for (int task = 0; task < tasks; ++task) function(task, 0);
      return;
    }
    std::atomic<int> next = 0;
    const auto work = [&](int worker) {
      for (int task = next++; task < tasks; task = next++) function(task, worker);
    };
    run(std::min(tasks, workers), &work,
        [](const void* erased, int worker) { (*static_cast<decltype(&work)>(erased))(worker); });
  }

 private:
  using Call = void (*)(const void* work, int worker);

  class Helpers;

  void run(int workers, const void* work, Call call);
  void abandon_if_forked();

  int threads_;
  std::unique_ptr<Helpers> helpers_;
  HomeProcess home_;
};

}  // namespace trainer::internal
