#include "recurrent/schedule.hpp"

#include <array>
#include <vector>

namespace trainer::internal::cpu {
namespace {

constexpr int max_parts = 32;

/// Takes the parts of a chain through its phases. A thread prefers its own part, whose weights are in its
/// cache, but takes any that no other has begun, so it waits only for work that is under way.
class Lockstep {
 public:
  template <class Work>
  void join(int own_part, int parts, std::int64_t phases, const Work& work) {
    for (std::int64_t phase = done_ / parts; phase < phases; phase = done_ / parts) {
      const std::int64_t all_done = (phase + 1) * parts;
      for (int offset = 0; offset < parts && done_ < all_done; ++offset) {
        const int part = (own_part + offset) % parts;
        std::atomic<std::int64_t>& next = next_phase_[part].value;
        std::int64_t expected = phase;
        if (next != phase || !next.compare_exchange_strong(expected, phase + 1)) continue;
        work(phase, part);
        if (++done_ == all_done) waiters_.wake(parts);
      }
      waiters_.wait_until([&] { return done_ >= all_done; });
    }
  }

 private:
  struct alignas(64) Counter {
    std::atomic<std::int64_t> value = 0;
  };

  std::array<Counter, max_parts> next_phase_;
  std::atomic<std::int64_t> done_ = 0;
  Waiters waiters_;
};

}  // namespace

Split choose_split(const Machine& machine, const RecurrentShape& shape, const Rows& rows) {
  constexpr int gate_cost = 64;                  // of a gate's function, as a depth of its GEMM
  constexpr double cached_weights = 128 * 1024;  // floats that stay in a core's own cache
  constexpr int rows_to_hide_reading = 32;       // weights from the shared cache
  constexpr int min_rows = 4;
  constexpr int max_rows = 128;
  constexpr double min_flops_between_meetings = 2e5;

  const CellLayout layout(shape, 0, machine.vector.panel_width);
  const double weights = 1.0 * layout.weighted_columns() * layout.state;
  const int workers = machine.pool.threads_for(2.0 * rows.count() * shape.directions *
                                               layout.weighted_columns() * (layout.state + gate_cost));
  const int threads = std::max(1, workers / shape.directions);
  const int panels = layout.padded_hidden / machine.vector.panel_width;
  Split split{workers, shape.directions, layout.projects ? 2 : 1, threads, 1};
  for (int parts = 2; parts <= std::min({threads, max_parts, panels}); ++parts) {
    const int enough_rows = weights / split.parts > cached_weights ? rows_to_hide_reading : min_rows;
    if (rows.batch / split.slices >= enough_rows) break;
    const int slices = threads / parts;
    const bool busies_most_threads = slices * parts * 8 >= threads * 7;
    const double flops = 2 * weights * std::max(rows.batch / slices, min_rows) / parts;
    if (busies_most_threads && flops >= min_flops_between_meetings)
      split.slices = slices, split.parts = parts;
  }
  split.slices = std::min(rows.batch, split.slices * divide_up(rows.batch, split.slices * max_rows));
  return split;
}

void run_recurrence(Machine& machine, const Split& split, const SortedBatch& batch,
                    const std::function<void(const Share&)>& work) {
  const int chains = split.directions * split.slices;
  std::vector<Lockstep> locksteps(split.parts > 1 ? chains : 0);
  machine.pool.for_each(chains * split.parts, split.workers, [&](int task, int) {
    const int chain = task / split.parts;
    const Interval ranks = batch.slice(chain / split.directions);
    if (ranks.count == 0) return;
    const int steps = batch.length(ranks.first);
    const std::int64_t phases = (std::int64_t{steps} + 1) * split.stages;
    const auto run_phase = [&](std::int64_t phase, int part) {
      work({chain % split.directions, ranks, steps, static_cast<int>(phase / split.stages),
            static_cast<int>(phase % split.stages), part});
    };
    if (split.parts > 1) return locksteps[chain].join(task % split.parts, split.parts, phases, run_phase);
    for (std::int64_t phase = 0; phase < phases; ++phase) run_phase(phase, 0);
  });
}

}  // namespace trainer::internal::cpu
