// The kernels that run the functors of ops/ on a grid [steps, batch, width]:
//
//               a thread takes             and neighbouring threads
//   map         one element                neighbouring columns
//   sum_steps   one column of a sequence   likewise; each adds its steps in order
//   for_rows    every 32nd column          form a warp, which has one row
#include "internal/elementwise.hpp"
#include "internal/row_functions.hpp"
#include "kernels/kernels.hpp"
#include "launch.cuh"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

/// As Alone, for the 32 lanes of a warp.
struct Warp {
  using Sum = float;

  template <class Visit>
  __device__ void each(int count, const Visit& visit) const {
    for (int i = threadIdx.x % 32; i < count; i += 32) visit(i);
  }
  __device__ float sum(Sum own) const { return warp_sum(own); }
  __device__ float max(float own) const {
    for (int distance = 16; distance > 0; distance /= 2)
      own = fmaxf(own, __shfl_xor_sync(~0U, own, distance));
    return own;
  }
  __device__ bool leads() const { return threadIdx.x % 32 == 0; }
};

template <class Function>
__global__ void map_elements(Rows rows, int width, Function function, View y) {
  const std::int64_t index = thread_index() / width;
  if (index >= rows.count()) return;
  const Row row = row_at(rows, static_cast<int>(index));
  const auto column = static_cast<int>(thread_index() - index * width);
  y[row][column] = row.is_real() ? function(row, column) : 0;
}

template <class Function>
__global__ void sum_columns(Rows rows, int width, Function function, bool mean, float* y) {
  const std::int64_t sequence = thread_index() / width;
  if (sequence >= rows.batch) return;
  Row row = row_at(rows, static_cast<int>(sequence));
  const auto column = static_cast<int>(thread_index() - sequence * width);
  double sum = 0;
#pragma unroll 8
  for (; row.is_real(); ++row.step, row.index += rows.batch) sum += function(row, column);
  y[thread_index()] = static_cast<float>(mean && row.length > 0 ? sum / row.length : sum);
}

template <class Function>
__global__ void visit_rows(Rows rows, int width, Function function) {
  const std::int64_t index = thread_index() / 32;
  if (index < rows.count()) function(Warp(), row_at(rows, static_cast<int>(index)), width);
}

}  // namespace

template <>
void execute(const Device& device, Arena& arena, const op::Map& map) {
  const LaunchShape shape = threads_for(map.rows.count() * map.width);
  const auto run = [&]<class F>(const F& chosen) {
    launch(device.queue(arena), map_elements<F>, shape, map.rows, map.width, chosen, map.y);
  };
  std::visit(run, map.function.chosen);
}

template <>
void execute(const Device& device, Arena& arena, const op::SumSteps& sum) {
  const LaunchShape shape = threads_for(std::int64_t{sum.rows.batch} * sum.width);
  const auto run = [&]<class F>(const F& chosen) {
    launch(device.queue(arena), sum_columns<F>, shape, sum.rows, sum.width, chosen, sum.mean, sum.y);
  };
  std::visit(run, sum.summand.chosen);
}

template <>
void execute(const Device& device, Arena& arena, const op::ForRows& each) {
  const auto run = [&]<class F>(const F& chosen) {
    launch(device.queue(arena), visit_rows<F>, threads_for(32 * each.rows.count()), each.rows, each.width,
           chosen);
  };
  std::visit(run, each.function.chosen);
}

template <>
void execute(const Device& device, Arena& arena, const op::Copy& copies) {
  std::vector<Transfer> transfers;
  for (const RowCopy& copy : copies) {
    transfers.push_back({.from = Matrix::of(copy.from.first, copy.from.stride),
                         .to = Matrix::of(copy.to.first, copy.to.stride),
                         .rows = copy.rows,
                         .width = copy.width,
                         .add = copy.add,
                         .from_reversed = copy.reversed,
                         .factor = copy.factor,
                         .mask = copy.mask});
  }
  run(device.queue(arena), transfers);
}

}  // namespace trainer::internal::cuda
