// Copies matrices from one format and stride to another, with dropout, reversal and padding on the way.
//
//   blocks:  | job 0 .. | job 1 .. |      a row:  | width: copied | tail: a constant, then zeros |
//
// One launch runs several jobs, each on blocks of its own. A power of two of threads share each row.
#include <algorithm>
#include <bit>

#include "formats.cuh"
#include "launch.cuh"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

constexpr int block_threads = 256;
constexpr int max_jobs = 24;

struct Job {
  Transfer transfer;
  int lane_bits;  // 2^lane_bits threads share a row, one or four columns each at a time
  bool vectorised;
};

struct Jobs {
  Job jobs[max_jobs];
  int end_blocks[max_jobs];
};
static_assert(sizeof(Jobs) <= 4096, "the limit of kernel parameters before CUDA 12.1");

__global__ void __launch_bounds__(block_threads) run_jobs(const __grid_constant__ Jobs all) {
  int index = 0;
  while (static_cast<int>(blockIdx.x) >= all.end_blocks[index]) ++index;
  const Job& job = all.jobs[index];
  const Transfer& transfer = job.transfer;
  const int block = blockIdx.x - (index > 0 ? all.end_blocks[index - 1] : 0);
  const int row = block * (block_threads >> job.lane_bits) + (threadIdx.x >> job.lane_bits);
  if (row >= transfer.rows.count()) return;

  const int step = row / transfer.rows.batch;
  const int sequence = row - step * transfer.rows.batch;
  const int length = transfer.rows.length(sequence);
  const bool real = step < length;
  const int mirrored = real ? (length - 1 - step) * transfer.rows.batch + sequence : row;
  const std::int64_t from = (transfer.from_reversed ? mirrored : row) * transfer.from.stride;
  const std::int64_t to = (transfer.to_reversed ? mirrored : row) * transfer.to.stride;
  const float factor = transfer.factor != nullptr ? *transfer.factor : 1;
  const bool drops = transfer.mask.rate > 0;
  const std::uint64_t key = drops ? transfer.mask.row_key(step, sequence) : 0;
  const auto scale = [&](int column) {
    return drops ? factor * transfer.mask.factor(key, transfer.first_feature + column) : factor;
  };

  const int end = transfer.width + transfer.tail;
  const int lanes = 1 << job.lane_bits;
  const int lane = threadIdx.x & (lanes - 1);
  const int vector_end = job.vectorised ? transfer.width / 4 * 4 : 0;
  for (int start = 4 * lane; start < vector_end; start += 16 * lanes) {
    // All loads come first: the compiler can't move one past a store that may be to the same place.
    float4 v[4] = {};
    float4 old[4] = {};
#pragma unroll
    for (int i = 0, column = start; i < 4; ++i, column += 4 * lanes) {
      if (real && column < vector_end) v[i] = load4(transfer.from, from + column);
      if (real && column < vector_end && transfer.add) old[i] = load4(transfer.to, to + column);
    }
#pragma unroll
    for (int i = 0, column = start; i < 4; ++i, column += 4 * lanes) {
      if (column >= vector_end) break;
      store4(transfer.to, to + column,
             {old[i].x + v[i].x * scale(column), old[i].y + v[i].y * scale(column + 1),
              old[i].z + v[i].z * scale(column + 2), old[i].w + v[i].w * scale(column + 3)});
    }
  }
  for (int start = vector_end + lane; start < end; start += 4 * lanes) {
    float v[4] = {};
    const auto load_all = [&](Format format) {
#pragma unroll
      for (int i = 0, column = start; i < 4; ++i, column += lanes) {
        if (real && column < transfer.width) v[i] = load({transfer.from.data, 0, format}, from + column);
      }
    };
    transfer.from.format == Format::fp32 ? load_all(Format::fp32) : load_all(transfer.from.format);
#pragma unroll
    for (int i = 0, column = start; i < 4 && column < end; ++i, column += lanes) {
      if (column == transfer.width) {
        v[i] = real ? transfer.tail_if_real : transfer.tail_if_padding;
      } else if (real && column < transfer.width) {
        v[i] = v[i] * scale(column) + (transfer.add ? load(transfer.to, to + column) : 0);
      }
      store(transfer.to, to + column, v[i]);
    }
  }
}

}  // namespace

void run(const Queue& queue, const std::vector<Transfer>& transfers) {
  for (std::size_t first = 0; first < transfers.size(); first += max_jobs) {
    Jobs all{};
    int blocks = 0;
    for (std::size_t i = 0; i < max_jobs && first + i < transfers.size(); ++i) {
      const Transfer& transfer = transfers[first + i];
      const auto aligned = [](const Matrix& m) { return is_aligned_for_four(m.data, m.stride, m.format); };
      const bool vectorised = aligned(transfer.from) && aligned(transfer.to);
      // Each thread has four loads in flight.
      const auto lanes =
          std::bit_ceil(static_cast<unsigned>(ceil_div(transfer.width + transfer.tail, vectorised ? 16 : 4)));
      const int lane_bits = std::countr_zero(std::min<unsigned>(lanes, block_threads));
      all.jobs[i] = {transfer, lane_bits, vectorised};
      blocks += static_cast<int>(ceil_div(transfer.rows.count(), block_threads >> lane_bits));
      all.end_blocks[i] = blocks;
    }
    launch(queue, run_jobs, {static_cast<unsigned>(blocks), block_threads}, all);
  }
}

}  // namespace trainer::internal::cuda
