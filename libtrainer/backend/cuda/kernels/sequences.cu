#include "kernels/kernels.hpp"
#include "launch.cuh"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

// A thread per feature of each sequence.
__global__ void pool_rows(Pooling pooling, const float* x, float* y) {
  const std::int64_t plane = std::int64_t{pooling.rows.batch} * pooling.width;
  const std::int64_t index = thread_index();
  if (index >= plane) return;
  const int length = pooling.rows.length(index / pooling.width);
  float result = 0;
  if (length > 0 && pooling.kind == Pooling::Kind::last) {
    result = x[(index % pooling.width < pooling.split ? length - 1 : 0) * plane + index];
  } else if (length > 0) {
    double sum = 0;
#pragma unroll 8
    for (int step = 0; step < length; ++step) sum += x[step * plane + index];
    result = static_cast<float>(sum / length);
  }
  y[index] = result;
}

// A thread per element of dx.
__global__ void spread_rows(Pooling pooling, const float* dy, float* dx) {
  const std::int64_t plane = std::int64_t{pooling.rows.batch} * pooling.width;
  const std::int64_t index = thread_index();
  if (index >= plane * pooling.rows.steps) return;
  const std::int64_t step = index / plane;
  const std::int64_t source = index - step * plane;
  const int length = pooling.rows.length(source / pooling.width);
  float result = 0;
  if (step < length && pooling.kind == Pooling::Kind::mean) {
    result = dy[source] / static_cast<float>(length);
  } else if (step < length && step == (source % pooling.width < pooling.split ? length - 1 : 0)) {
    result = dy[source];
  }
  dx[index] = result;
}

// A thread per row of the window, or with no resets per sequence.
__global__ void write_window(StepWindow window, std::int64_t count, std::int32_t* lengths,
                             std::int32_t* resets) {
  const std::int64_t row = thread_index();
  if (row >= count) return;
  const int batch = window.whole.batch;
  if (row < batch) lengths[row] = window.length(row);
  if (resets != nullptr) resets[row] = window.resets_at(row / batch, row % batch) ? 1 : 0;
}

__global__ void move_state(CarriedState carried, bool loads, const std::int32_t* restart, float* state) {
  const std::int64_t index = thread_index();
  const std::int64_t row = index / carried.width;
  if (row >= std::int64_t{carried.cells} * carried.batch) return;
  const std::int64_t sequence = row % carried.batch;
  const std::int64_t stream =
      row / carried.batch * carried.streams + carried.inputs->first_sequence + sequence;
  float& kept = carried.carried[stream * carried.width + index % carried.width];
  if (loads) {
    state[index] = (restart != nullptr && restart[sequence] != 0) || !isfinite(kept) ? 0 : kept;
  } else {
    kept = state[index];
  }
}

LaunchShape threads_for_state(const CarriedState& carried) {
  return threads_for(std::int64_t{carried.cells} * carried.batch * carried.width);
}

}  // namespace

void CudaKernels::dropout(Arena& arena, const Rows& rows, int width, const DropoutMask& mask, const float* x,
                          float* y) {
  run(device_.queue(arena), {{.from = Matrix::of(x, width),
                              .to = Matrix::of(y, width),
                              .rows = rows,
                              .width = width,
                              .mask = mask}});
}

void CudaKernels::drop_matrices(Arena& arena, std::span<const DroppedMatrix> matrices, bool add) {
  std::vector<Transfer> transfers;
  for (const auto& [rows, width, mask, from, to] : matrices) {
    transfers.push_back({.from = Matrix::of(from, width),
                         .to = Matrix::of(to, width),
                         .rows = plain_rows(rows),
                         .width = width,
                         .add = add,
                         .mask = mask});
  }
  run(device_.queue(arena), transfers);
}

void CudaKernels::copy_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                               Columns<float> to, bool add, const float* factor) {
  run(device_.queue(arena), {{.from = Matrix::of(from.first, from.stride),
                              .to = Matrix::of(to.first, to.stride),
                              .rows = rows,
                              .width = width,
                              .add = add,
                              .factor = factor}});
}

void CudaKernels::reverse_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                                  Columns<float> to, bool add) {
  run(device_.queue(arena), {{.from = Matrix::of(from.first, from.stride),
                              .to = Matrix::of(to.first, to.stride),
                              .rows = rows,
                              .width = width,
                              .add = add,
                              .from_reversed = true}});
}

void CudaKernels::cut_window(Arena& arena, const StepWindow& window, std::int32_t* lengths,
                             std::int32_t* resets) {
  const std::int64_t count = std::int64_t{resets != nullptr ? window.steps : 1} * window.whole.batch;
  launch(device_.queue(arena), write_window, threads_for(count), window, count, lengths, resets);
}

void CudaKernels::pool(Arena& arena, const Pooling& pooling, const float* x, float* y) {
  launch(device_.queue(arena), pool_rows, threads_for(std::int64_t{pooling.rows.batch} * pooling.width),
         pooling, x, y);
}

void CudaKernels::pool_backward(Arena& arena, const Pooling& pooling, const float* dy, float* dx) {
  launch(device_.queue(arena), spread_rows, threads_for(pooling.rows.count() * pooling.width), pooling, dy,
         dx);
}

void CudaKernels::load_state(Arena& arena, const CarriedState& carried, const std::int32_t* restart,
                             float* state) {
  launch(device_.queue(arena), move_state, threads_for_state(carried), carried, true, restart, state);
}

void CudaKernels::store_state(Arena& arena, const CarriedState& carried, const float* state) {
  launch(device_.queue(arena), move_state, threads_for_state(carried), carried, false, nullptr,
         const_cast<float*>(state));
}

}  // namespace trainer::internal::cuda
