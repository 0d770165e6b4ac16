#include <cstdlib>

#include "bench/allocator_timing.hpp"
#include "bench/benchmarks.hpp"

namespace trainer::bench {
namespace {

Json time_on_host() {
  CachingAllocator allocator(make_host_driver());
  return time_cached_pairs(allocator, nullptr)
      .set("malloc", median_ns(50000, [](int) {
             void* volatile block = std::malloc(timed_block);  // volatile, or the compiler removes the pair
             std::free(block);
           }));
}

}  // namespace

Outcome time_allocator(const ContextOptions& machine) {
  const Context context(machine);
  const Json times =
      context.location() == Location::device ? ask_probe(context.device(), {"allocator"}) : time_on_host();
  const auto ns = [&](const char* key) { return times[key].as<double>(); };
  const double slowdown =
      std::max(ns("trainer_100k_live") / ns("trainer"), ns("trainer_small_100k_live") / ns("trainer_small"));

  Outcome outcome{.text = concat(context.device(), " (", context.description(),
                                 "): allocate and free 4 MiB (small: up to 4 KiB)\n")};
  for (const std::string& key : times.keys())
    outcome.text += table_row("  " + key, {decimal(ns(key.c_str())) + " ns"});
  outcome.text += concat("100,000 live blocks make it at most ", decimal(slowdown, 2), " times as slow\n");
  if (times.find("cudaMallocAsync")) {
    outcome.text += concat(decimal(ns("cudaMallocAsync") / ns("trainer")),
                           " times as fast as cudaMallocAsync with its pool kept\n");
  }
  outcome.json.set("device", context.device()).set("pair_ns", times).set("slowdown_with_100k_live", slowdown);
  return outcome;
}

}  // namespace trainer::bench
