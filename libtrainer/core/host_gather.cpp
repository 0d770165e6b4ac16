// Gathers deferred tensors in host memory. Threads share out the sequences, so a reader is asked for each
// sequence's rows in one piece.
#include <algorithm>
#include <cstring>

#include "internal/deferred.hpp"
#include "internal/feeder.hpp"
#include "internal/uncached_copy.hpp"

namespace trainer::internal {
namespace {

/// `from` is null for a step without a row, and may be the destination itself.
void write_step(const GatherJob& job, const std::uint32_t* from, int step, int sequence) {
  std::uint32_t* to = job.destination(step, sequence);
  if (from == nullptr) {
    std::fill_n(to, job.width, job.fill);
  } else if (!job.only_copies()) {
    for (int column = 0; column < job.width; ++column)
      to[column] = job.element(from[job.one_hot ? 0 : column], step, sequence, column);
  } else if (job.width == 1) {
    *to = *from;
  } else if (to != from) {
    std::memcpy(to, from, sizeof *to * job.width);
  }
}

/// Whether the job copies long rows that lie end to end, and more of them than a cache would keep.
bool bypasses_cache(const GatherJob& job) {
  constexpr int cache_line = 64;
  const std::size_t row_bytes = sizeof *job.to * job.width;
  return job.only_copies() && job.width == job.sequence_stride && row_bytes >= cache_line &&
         row_bytes * job.steps * job.count >= 8_MiB;
}

/// A few sequences at a time, so that it reads a few streams and writes one long run for each step.
void write_from_stored(const GatherJob& job, int first, int end) {
  constexpr int side_by_side = 16;
  const bool bypasses = bypasses_cache(job);
  const UncachedCopier uncached;
  for (; first < end; first += side_by_side) {
    for (int step = 0; step < job.steps; ++step) {
      for (int sequence = first; sequence < std::min(first + side_by_side, end); ++sequence) {
        const std::int64_t row = job.row(step, sequence);
        const std::uint32_t* from = row < 0 ? nullptr : job.table + row * job.table_width;
        if (bypasses && from != nullptr) {
          uncached.copy(from, job.width, job.destination(step, sequence));
        } else {
          write_step(job, from, step, sequence);
        }
      }
    }
  }
}

/// Values are read straight into their place. Ids that are to be expanded have none, and wait in `ids`.
void write_from_reader(const RowTableState& table, std::span<const GatherJob> jobs, int sequence,
                       std::vector<std::uint32_t>& ids) {
  const GatherJob& job = jobs.front();
  if (job.one_hot) ids.resize(static_cast<std::size_t>(job.steps) * table.width);
  std::uint32_t* const read = job.one_hot ? ids.data() : job.destination(0, sequence);
  const std::int64_t stride = job.one_hot ? table.width : job.step_stride;
  for (int step = 0, end = 0; step < job.steps; step = end) {
    const std::int64_t row = job.row(step, sequence);
    for (end = step + 1; row >= 0 && end < job.steps && job.row(end, sequence) == row + end - step;) ++end;
    if (row >= 0) table.reader({row, end - step, read + step * stride, stride});
    for (std::size_t column = 0; column < jobs.size(); ++column) {
      for (int done = step; done < end; ++done)
        write_step(jobs[column], row < 0 ? nullptr : read + done * stride + column, done, sequence);
    }
  }
}

}  // namespace

void RowTableState::read(std::int64_t first, std::int64_t count, void* to) const {
  if (reader) return reader({first, count, to, width});
  std::memcpy(to, static_cast<const std::uint32_t*>(stored.address()) + first * width,
              sizeof(std::uint32_t) * count * width);
}

void gather_on_host(std::span<const DeferredPart> parts, void* block, ThreadPool& threads) {
  if (parts.empty()) return;
  std::vector<std::pair<const RowTableState*, std::vector<GatherJob>>> sources;
  double cost = 0;
  for (const DeferredPart& part : parts) {
    const Gather& gather = Deferred::of(*part.tensor).gather;
    for (std::size_t source = 0; source < gather.sources.size(); ++source) {
      const RowTableState& table = *gather.sources[source].table.state();
      sources.emplace_back(&table,
                           gather_jobs(part, source, block, table.stored.address(),
                                       [](std::span<const std::byte> array) { return array.data(); }));
      for (const GatherJob& job : sources.back().second) {
        constexpr double bytes_a_row_costs = 64;
        const double slowness = job.only_copies() && table.stored ? 1 : 8;
        cost += slowness * job.steps * job.count * (4.0 * job.width + bytes_a_row_costs);
      }
    }
  }
  share_out(threads, parts.front().count, cost, [&](std::int64_t first, std::int64_t end) {
    std::vector<std::uint32_t> ids;
    for (const auto& [table, jobs] : sources) {
      const int from = jobs.front().first + static_cast<int>(first),
                to = jobs.front().first + static_cast<int>(end);
      if (table->reader) {
        for (int sequence = from; sequence < to; ++sequence) write_from_reader(*table, jobs, sequence, ids);
      } else {
        for (const GatherJob& job : jobs) write_from_stored(job, from, to);
      }
    }
  });
}

}  // namespace trainer::internal
