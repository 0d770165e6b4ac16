#include "internal/threads.hpp"

#include <pthread.h>

#include <atomic>

namespace trainer::internal {
namespace {

/// How many forks lie between the first call and this process.
unsigned count_forks() noexcept {
  static std::atomic<unsigned> forks;
  // It fails only for a lack of memory, and a child then takes itself for its parent.
  [[maybe_unused]] static const int status = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

}  // namespace

NoCancellation::NoCancellation() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }

NoCancellation::~NoCancellation() { pthread_setcancelstate(previous_, &previous_); }

HomeProcess::HomeProcess() noexcept : forks_(count_forks()) {}

bool HomeProcess::is_this_one() const noexcept { return forks_ == count_forks(); }

}  // namespace trainer::internal
