#pragma once

#include <vector>

#include <trainer/allocator.hpp>
#include <trainer/detail/json.hpp>

#include "bench/timing.hpp"

// Shared by the benchmark of host memory and the probe's of device memory.
namespace trainer::bench {

inline constexpr std::size_t timed_block = 4_MiB;

/// Times an allocation and its free: with nothing else in the allocator, and among 100,000 live blocks with
/// a gap between each two.
inline detail::Json time_cached_pairs(CachingAllocator& allocator, Stream stream) {
  const auto small_size = [](int index) -> std::size_t { return 1 + index * 2654435761U % 4096; };
  detail::Json times;
  const auto time_both = [&](const std::string& suffix) {
    times.set("trainer" + suffix,
              median_ns(50000, [&](int) { allocator.deallocate(allocator.allocate(timed_block, stream)); }));
    times.set("trainer_small" + suffix, median_ns(50000, [&](int call) {
                allocator.deallocate(allocator.allocate(small_size(call), stream));
              }));
  };
  time_both("");
  std::vector<void*> blocks(200000);
  for (std::size_t i = 0; i < blocks.size(); ++i)
    blocks[i] = allocator.allocate(small_size(static_cast<int>(i)), stream);
  for (std::size_t i = 0; i < blocks.size(); i += 2) allocator.deallocate(blocks[i]);
  time_both("_100k_live");
  for (std::size_t i = 1; i < blocks.size(); i += 2) allocator.deallocate(blocks[i]);
  return times;
}

}  // namespace trainer::bench
