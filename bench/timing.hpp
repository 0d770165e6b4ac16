#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include <trainer/context.hpp>

namespace trainer::bench {

/// Each run is awaited and read off the host's clock, so launching and waking up are counted in.
template <class Run>
double median_ms(const Context& context, const Run& run) {
  const auto time_one = [&] {
    const auto start = std::chrono::steady_clock::now();
    run();
    context.synchronize();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  const int warm_up = context.location() == Location::device ? 3 : 1;  // directly, captured, replayed
  for (int i = 0; i < warm_up; ++i) time_one();
  std::vector<double> times;
  for (double total = 0; times.size() < 3 || (total < 100 && times.size() < 201);)
    total += times.emplace_back(time_one());
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace trainer::bench
