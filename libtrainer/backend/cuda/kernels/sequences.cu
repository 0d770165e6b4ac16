#include "kernels/kernels.hpp"
#include "launch.cuh"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

// A thread per row of the window, or with no resets per sequence.
__global__ void write_window(StepWindow window, std::int64_t count, std::int32_t* lengths,
                             std::int32_t* resets) {
  const std::int64_t row = thread_index();
  if (row >= count) return;
  const int batch = window.whole.batch;
  if (row < batch) lengths[row] = window.length(row);
  if (resets != nullptr) resets[row] = window.resets_at(row / batch, row % batch) ? 1 : 0;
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

}  // namespace trainer::internal::cuda
