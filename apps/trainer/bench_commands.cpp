#include <iostream>

#include "apps/doctor/doctor.hpp"
#include "bench/ctc.hpp"
#include "bench/fit.hpp"
#include "bench/linalg.hpp"
#include "bench/lstm.hpp"
#include "bench/memory.hpp"
#include "bench/soak.hpp"
#include "commands.hpp"
#include "console.hpp"

namespace cli {
namespace {

namespace bench = trainer::bench;

int show(const Options& options, const bench::Outcome& outcome) {
  if (options.json) {
    print_json(outcome.json);
  } else {
    print(outcome.text);
  }
  return outcome.passed ? 0 : 1;
}

}  // namespace

int run_bench(const Options& options) {
  const BenchOptions& chosen = options.bench;
  const trainer::ContextOptions machine = context_options(options);
  if (chosen.name == "allocator") return show(options, bench::time_allocator(machine));
  if (chosen.name == "handles") return show(options, bench::measure_handles(machine));
  if (chosen.name == "ctc") return show(options, bench::time_ctc(machine));
  if (chosen.name == "fit") return show(options, bench::time_fit(machine, chosen.shape));
  if (chosen.name == "soak") {
    return show(options, bench::soak(machine, {chosen.shape, chosen.epochs, chosen.csv, chosen.svg,
                                               options.memory_report}));
  }
  // These two print each row as it finishes.
  std::ostream* table = options.json ? nullptr : &std::cout;
  return show(options, {chosen.name == "linalg"
                            ? bench::time_linalg(machine, chosen.linalg, table)
                            : bench::time_recurrent_passes(machine, chosen.shape, chosen.whole_step, table)});
}

int run_doctor(const Options& options) {
  if (options.check) return show(options, bench::check_engines(context_options(options)));
  return show(options, bench::doctor(context_options(options), options.library));
}

}  // namespace cli
