// An embedding's gradient: each row of dy is added to the table's row of its id.
//
//   ids   7  2  7  7     block (id 7, 128 columns):  warps scan the ids, 32 at a time,
//   dy    a  b  c  d     dtable[7] += a + c + d      and their lanes lie across the columns.
#include "kernels/kernels.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

constexpr int columns_per_lane = 4;
constexpr int columns_per_block = 32 * columns_per_lane;

// -1 for a padding row.
__device__ int id_at(const op::EmbedBackward& operands, int row) {
  const int step = row / operands.rows.batch;
  return operands.rows.is_real(step, row - step * operands.rows.batch) ? operands.ids[row] : -1;
}

// One block adds up all rows of one id, in a fixed order and without atomics. Blocks stand for the symbols
// or, where there are more of those, for the rows: then the first row with an id does its work.
__global__ void sum_rows_by_id(op::EmbedBackward operands, bool block_per_symbol) {
  extern __shared__ float of_warps[];  // [warps, columns_per_block]
  const int rows = static_cast<int>(operands.rows.count());
  const int first_row = block_per_symbol ? 0 : blockIdx.x;
  const int id = block_per_symbol ? blockIdx.x : id_at(operands, first_row);
  if (id < 0 || id >= operands.symbols) return;
  const auto has_id = [&](int row) { return operands.ids[row] == id && id_at(operands, row) == id; };
  bool seen_before = false;
  for (int row = threadIdx.x; row < first_row; row += blockDim.x) seen_before |= has_id(row);
  if (__syncthreads_or(seen_before)) return;

  const int lane = threadIdx.x % 32;
  const int first_column = blockIdx.y * columns_per_block;
  float sums[columns_per_lane] = {};
  for (int start = first_row + threadIdx.x - lane; start < rows; start += blockDim.x) {
    for (unsigned hits = __ballot_sync(~0U, start + lane < rows && has_id(start + lane)); hits != 0;
         hits &= hits - 1) {
      if (lane == 0 && operands.rows_in_use != nullptr) operands.rows_in_use[id] = 1;
      const float* row = operands.dy + std::int64_t{start + __ffs(hits) - 1} * operands.width;
#pragma unroll
      for (int i = 0; i < columns_per_lane; ++i) {
        if (const int column = first_column + 32 * i + lane; column < operands.width) sums[i] += row[column];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < columns_per_lane; ++i)
    of_warps[threadIdx.x / 32 * columns_per_block + 32 * i + lane] = sums[i];
  __syncthreads();
  const int column = first_column + threadIdx.x;
  if (threadIdx.x >= columns_per_block || column >= operands.width) return;
  float sum = 0;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp)
    sum += of_warps[warp * columns_per_block + threadIdx.x];
  operands.dtable[std::int64_t{id} * operands.width + column] += sum;
}

}  // namespace

bool kernels_cover_current_device() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, sum_rows_by_id);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    static_cast<void>(cudaGetLastError());
    return false;
  }
  check(status, "loading the library's kernels");
  return true;
}

template <>
void execute(const Device& device, Arena& arena, const op::EmbedBackward& operands) {
  const std::int64_t rows = operands.rows.count();
  const bool block_per_symbol = operands.symbols <= rows;
  const unsigned threads = rows >= 16 * std::int64_t{operands.symbols} ? 1024 : 256;
  const dim3 grid(block_per_symbol ? operands.symbols : rows, ceil_div(operands.width, columns_per_block));
  launch(device.queue(arena), sum_rows_by_id,
         {grid, threads, threads / 32 * columns_per_block * sizeof(float)}, operands, block_per_symbol);
}

}  // namespace trainer::internal::cuda
