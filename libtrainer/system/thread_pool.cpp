#include "internal/thread_pool.hpp"

#include <algorithm>
#include <system_error>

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

ThreadPool::~ThreadPool() {
  vacancies_ = -1;
  idle_helpers_.wake(threads_);
  for (std::thread& helper : helpers_) helper.join();
}

int ThreadPool::threads_for(double flops) const {
  constexpr double min_share = 2e6;  // some 25 microseconds
  return static_cast<int>(std::clamp<double>(flops / min_share, 1, threads_));
}

void ThreadPool::start_helpers(int count) {
  try {
    while (std::ssize(helpers_) < count) helpers_.emplace_back([this] { help(); });
  } catch (const std::system_error&) {
    return;  // the system allows no more threads, so those that exist do all the work
  }
}

void ThreadPool::run(int workers, const void* work, Call call) {
  const int places = std::min(workers, threads_) - 1;
  callers_processor_ = current_processor();
  start_helpers(places);
  work_ = work;
  call_ = call;
  finished_ = 0;
  vacancies_ = places;
  idle_helpers_.wake(places);
  call(work, 0);
  const int taken = places - vacancies_.exchange(0);
  caller_.wait_until([&] { return finished_ == taken; });
}

void ThreadPool::help() {
  const FastFloatMode mode;
  for (;;) {
    idle_helpers_.wait_until([this] { return vacancies_ != 0; });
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

}  // namespace trainer::internal
