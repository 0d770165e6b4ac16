#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include <trainer/context.hpp>

namespace trainer::bench {

double milliseconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

/// The median of what `timed` returns: over `fewest` calls, and up to `most` while their sum is below the
/// budget.
double median_of(const auto& timed, std::size_t fewest, std::size_t most = 0, double budget = 100) {
  std::vector<double> times;
  while (times.size() < fewest || (budget > 0 && times.size() < most)) budget -= times.emplace_back(timed());
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Nanoseconds for one of call(0) to call(calls - 1), as the median of several rounds.
double median_ns(int calls, const auto& call, std::size_t rounds = 9) {
  const auto round = [&] {
    for (int index = 0; index < calls; ++index) call(index);
  };
  return median_of([&] { return milliseconds_of(round); }, rounds) * 1e6 / calls;
}

/// The work is awaited and read off the host's clock, so launching and waking up are counted in.
double milliseconds_of(const Context& context, const auto& work) {
  return milliseconds_of([&] {
    work();
    context.synchronize();
  });
}

double median_ms(const Context& context, const auto& run) {
  const int warm_up = context.location() == Location::device ? 3 : 1;  // directly, captured, replayed
  for (int i = 0; i < warm_up; ++i) milliseconds_of(context, run);
  return median_of([&] { return milliseconds_of(context, run); }, 3, 201);
}

}  // namespace trainer::bench
