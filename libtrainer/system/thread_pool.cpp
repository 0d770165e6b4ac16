#include "internal/thread_pool.hpp"

#include <algorithm>
#include <exception>
#include <new>
#include <utility>

namespace trainer::internal {

void Waiters::wake(int most) {
  const int sleepers = sleepers_;
  if (sleepers == 0) return;
  {
    const std::lock_guard between_look_and_sleep(mutex_);
  }
  if (most >= sleepers) return wake_.notify_all();
  for (int woken = 0; woken < most; ++woken) wake_.notify_one();
}

class ThreadPool::Helpers {
 public:
  ~Helpers() {
    const NoCancellation whole;
    vacancies_ = -1;
    idle_.wake(static_cast<int>(threads_.size()));
    for (std::thread& thread : threads_) thread.join();
  }

  void run(int places, const void* work, Call call) {
    const NoCancellation whole;  // the work lies on the caller's stack
    callers_processor_ = current_processor();
    start(places);
    work_ = work;
    call_ = call;
    finished_ = 0;
    vacancies_ = places;
    idle_.wake(places);
    call(work, 0);
    const int taken = places - vacancies_.exchange(0);
    caller_.wait_until([&] { return finished_ == taken; });
  }

 private:
  void start(int count) {
    try {
      while (std::ssize(threads_) < count) threads_.emplace_back([this] { help(); });
    } catch (const std::exception&) {
      return;  // there is no room for more threads, so those that exist do all the work
    }
  }

  void help() {
    const FastFloatMode mode;
    for (;;) {
      idle_.wait_until([this] { return vacancies_ != 0; });
      // A scheduler often wakes a thread beside its waker, and may leave the two to share a core for long.
      leave_processor(callers_processor_);
      int place = vacancies_;
      if (place < 0) return;
      if (place == 0 || !vacancies_.compare_exchange_strong(place, place - 1)) continue;
      call_(work_, place);
      ++finished_;
      caller_.wake(1);
    }
  }

  std::vector<std::thread> threads_;
  const void* work_ = nullptr;
  Call call_ = nullptr;
  std::atomic<int> vacancies_ = 0;  ///< Places in the current work that no helper has taken; -1 to end.
  std::atomic<int> finished_ = 0;
  std::atomic<int> callers_processor_ = -1;
  Waiters idle_;
  Waiters caller_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads), helpers_(std::make_unique<Helpers>()) {}

ThreadPool::~ThreadPool() { abandon_if_forked(); }

// The parent's threads don't exist in a child, so joining them or touching what they wait on would never
// return.
void ThreadPool::abandon_if_forked() {
  if (std::exchange(home_, {}).is_this_one()) return;
  [[maybe_unused]] const Helpers* leaked = helpers_.release();
}

int ThreadPool::threads_for(double flops) const {
  constexpr double min_share = 2e6;  // some 25 microseconds
  return static_cast<int>(std::clamp<double>(flops / min_share, 1, threads_));
}

void ThreadPool::run(int workers, const void* work, Call call) {
  abandon_if_forked();
  if (!helpers_) helpers_.reset(new (std::nothrow) Helpers);
  helpers_ ? helpers_->run(std::min(workers, threads_) - 1, work, call) : call(work, 0);
}

}  // namespace trainer::internal
