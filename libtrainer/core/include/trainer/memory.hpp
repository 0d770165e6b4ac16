#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <trainer/context.hpp>

namespace trainer {

/// The main figures at one moment, in bytes.
struct MemoryUsage {
  std::size_t host_resident = 0;  ///< Of the whole process, as the operating system sees it.
  std::size_t reserved = 0;       ///< By the context's allocator: in use and cached together.
  std::size_t peak_reserved = 0;
  std::size_t peak_live = 0;           ///< The most that tensors and workspaces have asked for at once.
  std::size_t driver_allocations = 0;  ///< How often the context has taken memory from the driver.
  /// Of the GPU, as its driver sees it; none on the CPU. It is this process's share if `device_others` is
  /// known, and otherwise that of all processes.
  std::optional<std::size_t> device_used;
  std::optional<std::size_t> device_others;  ///< What other processes use, where the driver tells them apart.
  std::size_t resident_data = 0;             ///< The part of `reserved` that holds data sets on a GPU.
};

/// Cheap enough for every epoch, and doesn't wait for queued work.
TRAINER_API MemoryUsage memory_usage(const Context& context);

/// The figures of `now`, and their growth since `warm`, under the names of the command line's `memory`
/// object: "host_rss_mib", "host_growth_mib" and so on.
TRAINER_API std::vector<std::pair<std::string, double>> memory_figures(const MemoryUsage& now,
                                                                       const MemoryUsage& warm);

/// What holds the memory of this process and of a context's GPU.
struct MemoryReport {
  struct Line {
    std::string name;
    std::int64_t bytes = 0;
    /// False for a difference between readings, which other threads and processes can disturb.
    bool exact = true;
  };
  struct Side {
    std::string name;
    std::size_t total = 0;    ///< As the operating system or the driver sees it.
    std::vector<Line> lines;  ///< They add up to the total; the last is "unexplained".
  };

  Side host;
  std::optional<Side> device;
};

/// Takes some milliseconds. Activations and workspace are those of the largest pass that the context has
/// kept memory for.
TRAINER_API MemoryReport memory_report(const Context& context);

/// A table for people.
TRAINER_API std::string to_string(const MemoryReport& report);

}  // namespace trainer
