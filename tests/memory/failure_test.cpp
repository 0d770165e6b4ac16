#include "memory/small_job.hpp"
#include "support/contexts.hpp"

using namespace trainer;

namespace {

/// Another context's memory, which runs out at the nth request and stays out, so that a retry fails too.
struct FailingUpstream : Upstream {
  FailingUpstream(const Context& lender, std::size_t nth) : source(lender), failing_from(nth) {}

  void* allocate(std::size_t bytes, Stream) override {
    return ++requests < failing_from ? source.allocator().allocate(bytes, source.stream()) : nullptr;
  }
  void deallocate(void* memory, std::size_t) noexcept override { source.allocator().deallocate(memory); }

  Context source;
  std::size_t failing_from;
  std::size_t requests = 0;
};

struct Run {
  std::vector<float> weights;
  bool failed = false;
};

Run train(const Context& lender, bool caching, std::size_t failing_from) {
  const auto upstream = std::make_shared<FailingUpstream>(lender, failing_from);
  Run run;
  const auto twice = [&](const auto& work) {
    try {
      work();
    } catch (const OutOfMemory&) {
      run.failed = true;
      upstream->failing_from = SIZE_MAX;
      work();
    }
  };
  // Refused its block, the planner would split the batch or turn to recomputation, and either changes the
  // order of sums. So a batch is one sequence, and recomputation is on already.
  const Context context({.device = lender.device(),
                         .threads = 1,
                         .upstream = upstream,
                         .caching = caching,
                         .recompute = caching});
  std::unique_ptr<Trainer> training;
  // With caching, only blocks too large to share a segment reach the upstream.
  twice([&] { training = std::make_unique<Trainer>(test::small_trainer(context, caching ? 128 : 8)); });
  for (const int steps : {5, 20, 40}) twice([&] { training->step(test::small_batch(steps, 1)); });
  run.weights = test::weights_of(*training);
  training.reset();
  context.trim();
  CHECK(context.allocator().statistics().blocks == 0);
  CHECK(lender.allocator().statistics().blocks == 0);
  return run;
}

void check_every_failure(const Context& lender, bool caching) {
  const std::vector<float> expected = train(lender, caching, SIZE_MAX).weights;
  std::size_t nth = 1;
  for (bool failed = true; failed; ++nth) {
    CAPTURE(caching, nth);
    const Run run = train(lender, caching, nth);
    CHECK((run.weights == expected));
    failed = run.failed;
  }
  CHECK(nth > (caching ? 4 : 30));
}

}  // namespace

TEST_CASE("whichever allocation fails, nothing leaks and training goes on to the same weights") {
  check_every_failure(Context({.device = "cpu", .threads = 1, .caching = false}), GENERATE(false, true));
}

TEST_CASE("whichever allocation fails on the GPU, training goes on to the same weights", "[gpu]") {
  const bool caching = GENERATE(false, true);
  if (const auto lender = test::gpu_context()) check_every_failure(*lender, caching);
}
