#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "internal/cpu_backend.hpp"

namespace trainer::internal {
namespace {

/// MPI moves data only while a thread is inside one of its calls, so a thread of its own sums each segment
/// while backward goes on. Where MPI allows none, all are summed at the end.
class HostReducer final : public GradientReducer {
 public:
  explicit HostReducer(Communicator& communicator) : communicator_(communicator) {
    if (communicator.allows_threads())
      worker_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }

  std::string description() const override {
    return worker_.joinable() ? "MPI"
                              : "MPI, after backward, since it was started without MPI_THREAD_MULTIPLE";
  }

  void ready(std::size_t /*index*/, const Segment& segment) override {
    if (!worker_.joinable()) return;
    const std::lock_guard lock(mutex_);
    announced_.push_back(segment);
    changed_.notify_all();
  }

  void finish(std::span<const Segment> segments) override {
    if (!worker_.joinable()) {
      for (const Segment& segment : segments) communicator_.sum(segment);
      return;
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return summed_ == announced_.size(); });
    announced_.clear();
    summed_ = 0;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return summed_ < announced_.size(); })) {
      const Segment segment = announced_[summed_];
      std::exception_ptr failure = failure_;
      lock.unlock();
      try {
        if (!failure) communicator_.sum(segment);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      failure_ = failure;
      ++summed_;
      changed_.notify_all();
    }
  }

  Communicator& communicator_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Segment> announced_;
  std::size_t summed_ = 0;
  std::exception_ptr failure_;
  std::jthread worker_;
};

}  // namespace

std::unique_ptr<GradientReducer> make_host_reducer(Communicator& communicator) {
  return std::make_unique<HostReducer>(communicator);
}

}  // namespace trainer::internal
