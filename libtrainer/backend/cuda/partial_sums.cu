// Adds up partial results in a fixed order.
//
//   parts [count, elements]:  warp 0 takes parts 0, 16, ..   each lane one of the block's 32 elements;
//                             warp 1 takes parts 1, 17, ..   warp 0 then adds the warps' sums.
#include "formats.cuh"
#include "launch.cuh"
#include "partial_sums.hpp"

namespace trainer::internal::cuda {
namespace {

constexpr int warps = 16;

// A block takes 32 elements, and each of its warps a share of the parts.
__global__ void sum_parts(const float* parts, int count, std::int64_t size, std::int64_t columns, Matrix to,
                          bool add) {
  __shared__ float of_warps[warps][32];
  const std::int64_t element = std::int64_t{blockIdx.x} * 32 + threadIdx.x;
  float sum = 0;
#pragma unroll 4
  for (int part = threadIdx.y; part < count && element < size; part += warps)
    sum += parts[part * size + element];
  of_warps[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || element >= size) return;
  for (int warp = 1; warp < warps; ++warp) sum += of_warps[warp][threadIdx.x];
  const std::int64_t at = element / columns * to.stride + element % columns;
  store(to, at, add ? load(to, at) + sum : sum);
}

}  // namespace

void add_parts(const Queue& queue, const float* parts, int count, std::int64_t rows, std::int64_t columns,
               const Matrix& to, bool add) {
  launch(queue, sum_parts, {static_cast<unsigned>(ceil_div(rows * columns, 32)), dim3(32, warps)}, parts,
         count, rows * columns, columns, to, add);
}

}  // namespace trainer::internal::cuda
