// Gathers a batch from tables that lie on the device, and scales, expands or jitters it on the way.
//
//   table [rows, width]               batch [steps, sequences, features]
//   +-----------+                             sequence 0    sequence 1
//   | first     | --------------->  step 0  | ..[width].. | ..[width].. |
//   | first + 1 | --------------->  step 1  | ..[width].. | ..[width].. |
//   +-----------+
//
// One launch runs several jobs, each on blocks of its own. A group of up to 32 lanes takes four steps of one
// sequence and walks along their columns, so that each lane has four independent loads in flight.
#include <algorithm>
#include <bit>

#include "kernels/gather.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

constexpr int block_threads = 256;
constexpr int steps_per_group = 4;
constexpr int jobs_per_launch = 8;

struct PlacedJob {
  GatherJob job;
  unsigned first_block;
  int lane_bits;    ///< A group has 1 << lane_bits lanes.
  bool by_vectors;  ///< Whether it only copies, and all of its rows are aligned to 16 bytes.
};

struct Jobs {
  PlacedJob placed[jobs_per_launch];
  int count;
};

__device__ uint4 splat(std::uint32_t bits, uint4) { return {bits, bits, bits, bits}; }
__device__ std::uint32_t splat(std::uint32_t bits, std::uint32_t) { return bits; }

template <class Word, bool only_copies>
__device__ void write_steps(const GatherJob& job, int first_step, int sequence, int lane, int lanes) {
  constexpr int elements_per_word = sizeof(Word) / 4;
  std::int64_t rows[steps_per_group];
#pragma unroll
  for (int i = 0; i < steps_per_group; ++i)
    rows[i] = first_step + i < job.steps ? job.row(first_step + i, sequence) : -1;

#pragma unroll 2
  for (int column = lane; column < job.width / elements_per_word; column += lanes) {
    Word words[steps_per_group];
#pragma unroll
    for (int i = 0; i < steps_per_group; ++i) {
      words[i] = rows[i] < 0 ? splat(job.fill, Word{})
                             : __ldg(reinterpret_cast<const Word*>(job.table + rows[i] * job.table_width) +
                                     (job.one_hot ? 0 : column));
    }
#pragma unroll
    for (int i = 0; i < steps_per_group; ++i) {
      if (first_step + i >= job.steps) break;
      if constexpr (!only_copies) {
        if (rows[i] >= 0) words[i] = job.element(words[i], first_step + i, sequence, column);
      }
      reinterpret_cast<Word*>(job.destination(first_step + i, sequence))[column] = words[i];
    }
  }
}

__global__ void __launch_bounds__(block_threads) gather_rows(const __grid_constant__ Jobs jobs) {
  int index = 0;
  while (index + 1 < jobs.count && blockIdx.x >= jobs.placed[index + 1].first_block) ++index;
  const PlacedJob& placed = jobs.placed[index];
  const GatherJob& job = placed.job;

  // A batch has fewer than 2^30 rows, so 32 bits count its groups.
  const int lanes = 1 << placed.lane_bits;
  const unsigned group = (blockIdx.x - placed.first_block) * (block_threads >> placed.lane_bits) +
                         (threadIdx.x >> placed.lane_bits);
  const int first_step = static_cast<int>(group / job.count) * steps_per_group;
  const int sequence = job.first + static_cast<int>(group % job.count);
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  if (first_step >= job.steps) return;
  if (placed.by_vectors) {
    write_steps<uint4, true>(job, first_step, sequence, lane, lanes);
  } else if (job.only_copies()) {
    write_steps<std::uint32_t, true>(job, first_step, sequence, lane, lanes);
  } else {
    write_steps<std::uint32_t, false>(job, first_step, sequence, lane, lanes);
  }
}

bool moves_vectors(const GatherJob& job) {
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(job.table) | reinterpret_cast<std::uintptr_t>(job.to);
  return job.only_copies() && addresses % 16 == 0 &&
         (job.width | job.table_width | job.step_stride | job.sequence_stride) % 4 == 0;
}

}  // namespace

void gather(std::span<const GatherJob> all, cudaStream_t stream) {
  while (!all.empty()) {
    Jobs jobs{};
    jobs.count = static_cast<int>(std::min<std::size_t>(all.size(), jobs_per_launch));
    unsigned blocks = 0;
    for (int i = 0; i < jobs.count; ++i) {
      const GatherJob& job = all[i];
      const bool by_vectors = moves_vectors(job);
      const unsigned lanes = std::bit_ceil<unsigned>(std::min(by_vectors ? job.width / 4 : job.width, 32));
      jobs.placed[i] = {job, blocks, std::countr_zero(lanes), by_vectors};
      const std::int64_t groups = ceil_div(job.steps, steps_per_group) * std::int64_t{job.count};
      blocks += static_cast<unsigned>(ceil_div(groups * lanes, block_threads));
    }
    const LaunchConfig config({blocks, block_threads}, stream);
    TRAINER_CUDA(cudaLaunchKernelEx(&config, gather_rows, jobs));
    all = all.subspan(jobs.count);
  }
}

}  // namespace trainer::internal::cuda
