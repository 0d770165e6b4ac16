#include "internal/processors.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <thread>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace trainer::internal {
namespace {

using ProcessorSets = std::array<cpu_set_t, 8>;  // one set ends at 1,024 processors

#if defined(__SSE__)
constexpr std::uint64_t fast_mode = 0x9FC0;  // MXCSR: flush to zero, all traps masked, denormals are zero
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t fast_mode = 1U << 24U;  // FPCR: flush to zero
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t fast_mode = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t /*mode*/) {}
#endif

/// 0 for a missing word, and for "max".
std::int64_t read_number(std::istream& file) {
  std::string word;
  file >> word;
  std::int64_t number = 0;
  std::from_chars(word.data(), word.data() + word.size(), number);
  return number;
}

int quota_of_group(const std::string& folder, bool version_2) {
  std::ifstream file(folder + (version_2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
  const std::int64_t quota = read_number(file);
  if (!version_2) file = std::ifstream(folder + "/cpu.cfs_period_us");
  const std::int64_t period = read_number(file);
  return quota > 0 && period > 0 ? static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, 1 << 20))
                                 : 0;
}

int tighter(int limit, int other) { return limit == 0 || (other > 0 && other < limit) ? other : limit; }

}  // namespace

int processor_quota(const std::string& root) {
  int quota = 0;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool version_2 = controllers.empty();
    if (!version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may see its own group at the mount point, under a path that names it from outside.
    const std::string mount = root + (version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (; path.starts_with('/'); path.erase(path.rfind('/'))) {
      quota = tighter(quota, quota_of_group(mount + path, version_2));
    }
    quota = tighter(quota, quota_of_group(mount, version_2));
  }
  return quota;
}

int usable_processors() {
  ProcessorSets sets{};
  const int allowed = sched_getaffinity(0, sizeof(sets), sets.data()) == 0
                          ? CPU_COUNT_S(sizeof(sets), sets.data())
                          : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, tighter(allowed, processor_quota()));
}

int current_processor() { return sched_getcpu(); }

void leave_processor(int processor) {
  if (processor < 0 || current_processor() != processor) return;
  ProcessorSets allowed{};
  if (sched_getaffinity(0, sizeof(allowed), allowed.data()) != 0) return;
  ProcessorSets others = allowed;
  CPU_CLR_S(processor, sizeof(others), others.data());
  // This fails if there is no other, and the thread then stays.
  if (sched_setaffinity(0, sizeof(others), others.data()) == 0)
    sched_setaffinity(0, sizeof(allowed), allowed.data());
}

void pause_processor() {
#if defined(__SSE__)
  _mm_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

FastFloatMode::FastFloatMode() noexcept : callers_mode_(float_mode()) { set_float_mode(fast_mode); }

FastFloatMode::~FastFloatMode() { set_float_mode(callers_mode_); }

}  // namespace trainer::internal
