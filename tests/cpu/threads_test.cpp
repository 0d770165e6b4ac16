#include <sched.h>

#include <algorithm>
#include <ctime>
#include <latch>
#include <set>

#include <trainer/context.hpp>

#include "internal/thread_pool.hpp"
#include "support/test.hpp"

namespace {

using trainer::internal::ThreadPool;

/// Has `count` tasks wait for each other, so that each takes a thread, and tells how many threads that was.
std::size_t threads_in_a_meeting(ThreadPool& pool, int count) {
  std::latch meeting(count);
  std::vector<std::thread::id> ids(count);
  pool.for_each(count, count, [&](int, int worker) {
    ids[worker] = std::this_thread::get_id();
    meeting.arrive_and_wait();
  });
  return std::set(ids.begin(), ids.end()).size();
}

int quota_with(std::initializer_list<std::pair<std::string, std::string>> files) {
  const test::TemporaryFolder root;
  for (const auto& [name, contents] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.write(name, contents);
  }
  return trainer::internal::processor_quota(root.path());
}

}  // namespace

TEST_CASE("a pool runs each task once, on no more threads than it has") {
  ThreadPool pool(3);
  std::mutex mutex;
  std::set<std::thread::id> ids;
  int faults = 0;
  for (int round = 0; round < 2000; ++round) {
    const int workers = 1 + round % 5;
    std::vector<int> runs(round % 11);
    pool.for_each(static_cast<int>(runs.size()), workers, [&](int task, int worker) {
      runs[task] += worker < workers ? 1 : 100;
      const std::lock_guard lock(mutex);
      ids.insert(std::this_thread::get_id());
    });
    faults += std::count(runs.begin(), runs.end(), 1) == std::ssize(runs) ? 0 : 1;
  }
  CHECK(faults == 0);
  CHECK(ids.size() <= 3);
  CHECK(pool.threads_for(1e5) == 1);
  CHECK(pool.threads_for(1e12) == 3);
}

TEST_CASE("idle threads sleep, and wake for work") {
  ThreadPool pool(4);
  CHECK(threads_in_a_meeting(pool, 4) == 4);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 100);
  CHECK(threads_in_a_meeting(pool, 4) == 4);
}

TEST_CASE("the default number of threads follows affinity") {
  std::string description;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof(one), &one) == 0)
      description = trainer::Context({.device = "cpu"}).description();
  }).join();
  CHECK(description.starts_with("1 thread, "));
}

TEST_CASE("a container's quota is the tightest on the way to the root") {
  CHECK(quota_with({}) == 0);
  CHECK(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}) == 0);
  CHECK(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "150000 100000\n"}}) == 2);
  CHECK(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "1000 0 junk"}}) == 0);
  CHECK(quota_with({{"proc/self/cgroup", "0::/pods/a/b\n"},
                    {"sys/fs/cgroup/pods/a/b/cpu.max", "max 100000\n"},
                    {"sys/fs/cgroup/pods/a/cpu.max", "300000 100000\n"},
                    {"sys/fs/cgroup/pods/cpu.max", "800000 100000\n"}}) == 3);
  const auto version_1 = [](const std::string& quota) {
    return quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n"},
                       {"sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1000\n"},
                       {"sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}});
  };
  CHECK(version_1("400000\n") == 4);
  CHECK(version_1("-1\n") == 0);
}
