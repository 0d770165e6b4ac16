#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <trainer/allocator.hpp>

namespace trainer::internal {

/// The growth of memory across some calls, in bytes. Other threads and processes can disturb it.
struct Cost {
  std::int64_t host = 0;  ///< Without the pages of files, which are counted by file.
  std::int64_t device = 0;

  Cost operator+(const Cost& other) const { return {host + other.host, device + other.device}; }
  Cost operator-(const Cost& other) const { return {host - other.host, device - other.device}; }
};

/// What lies on a GPU beside a context's allocator.
struct DeviceAccounts {
  struct Holder {
    std::string name;  ///< A line of the report.
    Cost cost;
  };

  std::size_t used = 0;  ///< By this process if `others` is known, and otherwise by all.
  std::optional<std::size_t> others;
  std::vector<Holder> holders;
  AllocatorStatistics staging;  ///< Of the pinned memory that batches go up through.
};

}  // namespace trainer::internal
