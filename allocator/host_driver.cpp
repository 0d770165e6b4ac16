// The allocator links alone, so its operating-system calls are here and not with the core's.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <optional>

#include <trainer/driver.hpp>

namespace trainer {
namespace {

/// The number after `key` on the first line that starts with it.
std::optional<std::size_t> read_number(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  std::string line;
  line.reserve(256);  // getline would hide a lack of memory, which then passes for a missing figure
  while (std::getline(file, line)) {
    if (!line.starts_with(key)) continue;
    std::size_t number = 0;
    const char* first = line.data() + std::min(line.size(), line.find_first_not_of(" \t", key.size()));
    if (std::from_chars(first, line.data() + line.size(), number).ec == std::errc()) return number;
    break;
  }
  return std::nullopt;
}

struct GroupFiles {
  const char* root;
  const char* controller;  // as /proc/self/cgroup names it
  const char* limit;
  const char* usage;
  const char* statistics_prefix;
};

/// Lowers the figures to the limits of the process's control group and of those above it.
void apply_group_limits(const GroupFiles& files, Driver::Capacity& capacity) {
  std::string group;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (const std::size_t at = line.find(files.controller); at != std::string::npos) {
      group = line.substr(at + std::string_view(files.controller).size());
    }
  }
  for (group += '/'; !group.empty(); group.erase(group.find_last_of('/', group.size() - 2) + 1)) {
    const std::string folder = files.root + group;
    if (const auto limit = read_number(folder + files.limit); limit && *limit < capacity.total) {
      std::size_t used = read_number(folder + files.usage).value_or(0);
      for (const char* reclaimable : {"inactive_file ", "active_file "}) {
        const std::string key = std::string(files.statistics_prefix) + reclaimable;
        used -= std::min(used, read_number(folder + "memory.stat", key).value_or(0));
      }
      capacity = {std::min(capacity.free, *limit - std::min(*limit, used)), *limit};
    }
    if (group.size() == 1) break;
  }
}

class HostDriver final : public Driver {
 public:
  Traits traits() const override { return {.name = "the host", .page = page_}; }

  Capacity capacity() override {
    const auto figure = [](std::string_view key) {
      return read_number("/proc/meminfo", key).value_or(0) * 1_KiB;
    };
    Capacity capacity{figure("MemAvailable:") + figure("SwapFree:"),
                      figure("MemTotal:") + figure("SwapTotal:")};
    if (capacity.total == 0) capacity.free = capacity.total = sysconf(_SC_PHYS_PAGES) * page_;
    apply_group_limits({"/sys/fs/cgroup", "0::", "memory.max", "memory.current", ""}, capacity);
    apply_group_limits(
        {"/sys/fs/cgroup/memory", ":memory:", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
        capacity);
    return capacity;
  }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    return has_room(bytes) && posix_memalign(&memory, 256, bytes) == 0 ? memory : nullptr;
  }
  void deallocate(void* segment, std::size_t) noexcept override { std::free(segment); }

  void* reserve(std::size_t bytes) override {
    void* range = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return range != MAP_FAILED ? range : nullptr;
  }
  void unreserve(void* range, std::size_t bytes) noexcept override { munmap(range, bytes); }

  bool map(void* first, std::size_t bytes) override {
    if (!has_room(bytes) || mprotect(first, bytes, PROT_READ | PROT_WRITE) != 0) return false;
    // Touching every page now makes what is reserved resident, so that it doesn't creep up during a run.
    constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, from Linux 5.14 on
    if (madvise(first, bytes, populate_write) == 0) return true;
    if (errno == ENOMEM) {
      unmap(first, bytes);
      return false;
    }
    for (std::size_t done = 0; done < bytes; done += page_) static_cast<volatile char*>(first)[done] = 0;
    return true;
  }
  void unmap(void* first, std::size_t bytes) noexcept override {
    // If either is refused (locked memory, too many mappings), the pages merely stay until unreserve().
    madvise(first, bytes, MADV_DONTNEED);
    mprotect(first, bytes, PROT_NONE);
  }

 private:
  // Linux grants memory that it doesn't have, and kills the process that then touches it.
  bool has_room(std::size_t bytes) { return bytes < 16_MiB || bytes <= capacity().free; }

  std::size_t page_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
};

}  // namespace

std::shared_ptr<Driver> make_host_driver() { return std::make_shared<HostDriver>(); }

}  // namespace trainer
