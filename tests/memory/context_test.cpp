#include <algorithm>
#include <map>

#include <trainer/cuda.hpp>
#include <trainer/memory.hpp>

#include "memory/small_job.hpp"
#include "support/contexts.hpp"

using namespace trainer;

namespace {

std::int64_t line(const MemoryReport::Side& side, const std::string& name) {
  const auto found = std::find_if(side.lines.begin(), side.lines.end(),
                                  [&](const auto& each) { return each.name.starts_with(name); });
  INFO(name);
  REQUIRE(found != side.lines.end());
  return found->bytes;
}

void check_report(const Context& context) {
  Trainer training = test::small_trainer(context, 128);
  for (int step = 0; step < 3; ++step) training.step(test::small_batch(40));
  training.take_progress();
  const MemoryReport report = memory_report(context);
  INFO(to_string(report));
  const MemoryReport::Side& side = report.device ? *report.device : report.host;

  const auto weights = static_cast<std::int64_t>(4 * test::weights_of(training).size());
  CHECK(line(side, "parameters") >= weights);
  CHECK(line(side, "parameters") < 1.01 * weights);
  CHECK(line(side, "gradients") == line(side, "parameters"));
  CHECK(line(side, "optimizer state") / line(side, "parameters") == 2);
  CHECK(line(side, "activations") > 40 * 8 * 256 * 4);

  std::int64_t live = 0, sum = 0;
  for (const char* name :
       {"parameters", "gradients", "optimizer", "activations", "workspace", "other tensors"})
    live += line(side, name);
  for (const MemoryReport::Line& each : side.lines) sum += each.bytes;
  CHECK(live == static_cast<std::int64_t>(memory_usage(context).peak_live));
  CHECK(live + line(side, "cache") == static_cast<std::int64_t>(memory_usage(context).reserved));
  CHECK(sum == static_cast<std::int64_t>(side.total));
  CHECK(line(report.host, "test_memory") > 0);
  if (report.device) CHECK(line(side, "CUDA context") > static_cast<std::int64_t>(50_MiB));

  context.trim();
  const MemoryReport trimmed = memory_report(context);
  CHECK(line(trimmed.device ? *trimmed.device : trimmed.host, "activations") == 0);
  CHECK(live == static_cast<std::int64_t>(memory_usage(context).peak_live));
}

void check_sweep(const Context& context, int stride) {
  Trainer training = test::small_trainer(context);
  training.step(test::small_batch(500));
  const std::size_t reserved = memory_usage(context).reserved;
  for (int steps = 500; steps >= 11; steps -= stride) training.step(test::small_batch(steps));
  for (int steps = 11; steps <= 500; steps += stride) training.step(test::small_batch(steps));
  const Progress progress = training.take_progress();
  CHECK(progress.skipped == 0);
  CHECK(std::isfinite(progress.totals.mean_loss()));
  CHECK(memory_usage(context).peak_reserved <= context.options().memory_limit);
  CHECK(memory_usage(context).reserved <= reserved);
}

}  // namespace

TEST_CASE("the report accounts for a model on the CPU") {
  check_report(Context({.device = "cpu", .threads = 1}));
}

TEST_CASE("the report accounts for a model on the GPU", "[gpu]") {
  if (const auto context = test::gpu_context()) check_report(*context);
}

TEST_CASE("lengths swept down and up under a limit neither fail nor grow") {
  check_sweep(Context({.device = "cpu", .memory_limit = 6_MiB, .threads = 1}), 113);
}

TEST_CASE("lengths swept down and up under a limit on the GPU", "[gpu]") {
  if (const auto context = test::gpu_context({.memory_limit = 256_MiB})) check_sweep(*context, 7);
}

TEST_CASE("the figures show memory that is touched, and a trim gives it back") {
  const Context context({.device = "cpu", .threads = 1});
  const MemoryUsage warm = memory_usage(context);
  const auto figure = [&](const char* name) {
    const auto figures = memory_figures(memory_usage(context), warm);
    return std::map(figures.begin(), figures.end()).at(name);
  };
  context.tensor({8, 1024, 1024});
  CHECK(figure("host_growth_mib") > 31);
  CHECK(figure("peak_live_mib") == 32);
  CHECK(figure("driver_allocations_after_warmup") == 1);
  const double before_trim = figure("host_rss_mib");
  context.trim();
  CHECK(figure("reserved_mib") == 0);
  CHECK(before_trim - figure("host_rss_mib") > 31);
}

TEST_CASE("a context on the CPU has no handles to lease") {
  const Context context({.device = "cpu", .threads = 1});
  CHECK_ERROR(cuda::lease_cublas(context), Unavailable, "no GPU handles");
}
