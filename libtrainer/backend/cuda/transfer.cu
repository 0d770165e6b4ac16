#include <algorithm>
#include <bit>

#include "formats.cuh"
#include "launch.cuh"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

constexpr int block_threads = 256;
constexpr int most_jobs = 24;

struct Job {
  Transfer transfer;
  int lane_bits;  // 2^lane_bits threads share a row, four columns each at a time
  bool vectorised;
};

struct Jobs {
  Job jobs[most_jobs];
  int end_blocks[most_jobs];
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
#pragma unroll 2
  for (int column = 4 * lane; column < vector_end; column += 4 * lanes) {
    float4 v = real ? load4(transfer.from, from + column) : float4{};
    const float4 old = real && transfer.add ? load4(transfer.to, to + column) : float4{};
    v = {old.x + v.x * scale(column), old.y + v.y * scale(column + 1), old.z + v.z * scale(column + 2),
         old.w + v.w * scale(column + 3)};
    store4(transfer.to, to + column, v);
  }
  for (int column = vector_end + lane; column < end; column += lanes) {
    float value = 0;
    if (column == transfer.width) {
      value = real ? transfer.tail_if_real : transfer.tail_if_padding;
    } else if (real && column < transfer.width) {
      value = load(transfer.from, from + column) * scale(column);
      if (transfer.add) value += load(transfer.to, to + column);
    }
    store(transfer.to, to + column, value);
  }
}

}  // namespace

void run(const Queue& queue, const std::vector<Transfer>& transfers) {
  for (std::size_t first = 0; first < transfers.size(); first += most_jobs) {
    Jobs all{};
    int blocks = 0;
    for (std::size_t i = 0; i < most_jobs && first + i < transfers.size(); ++i) {
      const Transfer& transfer = transfers[first + i];
      const auto aligned = [](const Matrix& m) { return is_aligned_for_four(m.data, m.stride, m.format); };
      // Some eight columns a thread, so that each has two loads in flight.
      const auto lanes = std::bit_ceil(static_cast<unsigned>(ceil_div(transfer.width + transfer.tail, 8)));
      const int lane_bits = std::countr_zero(std::min<unsigned>(lanes, block_threads));
      all.jobs[i] = {transfer, lane_bits, aligned(transfer.from) && aligned(transfer.to)};
      blocks += static_cast<int>(ceil_div(transfer.rows.count(), block_threads >> lane_bits));
      all.end_blocks[i] = blocks;
    }
    launch(queue, run_jobs, {static_cast<unsigned>(blocks), block_threads}, all);
  }
}

}  // namespace trainer::internal::cuda
