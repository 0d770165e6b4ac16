// Moves rows between a batch and its copy with a blank step before each reset. One sequence of 4 steps and
// length 3, with a reset at step 2:
//
//   step     0    1    2    3
//   batch    x0   x1   x2   .
//   spread   x0   x1   0    x2   0    0    0    0
//   mark     real real blank real padding ...
#include "cudnn/blank_steps.hpp"
#include "formats.cuh"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

// A thread per spread sequence.
__global__ void find_sources(StepWindow window, Rows spread, std::int32_t* sources) {
  const int batch = spread.batch;
  const std::int64_t sequence = thread_index();
  if (sequence >= batch) return;
  const int length = sequence < window.whole.batch ? window.length(sequence) : 0;
  std::int64_t row = sequence;
  for (int step = 0; step < length; ++step, row += batch) {
    if (window.resets_at(step, sequence)) {
      sources[row] = -1 - blank_mark;
      row += batch;
    }
    sources[row] = step * window.whole.batch + sequence;
  }
  for (; row < spread.count(); row += batch) sources[row] = -1 - padding_mark;
}

// A thread per element of `to`.
__global__ void spread_steps(const std::int32_t* sources, std::int64_t rows, Matrix from, Matrix to,
                             int width) {
  const std::int64_t index = thread_index();
  if (index >= rows * to.stride) return;
  const int source = sources[index / to.stride];
  const std::int64_t column = index % to.stride;
  const int mark = source >= 0 ? int{real_mark} : -1 - source;
  float value = column == width + mark ? 1 : 0;
  if (source >= 0 && column < width) value = load(from, source * from.stride + column);
  store(to, index, value);
}

// A thread per element of `from` within the width.
__global__ void collect_steps(const std::int32_t* sources, std::int64_t rows, Matrix from, Matrix to,
                              int width) {
  const std::int64_t row = thread_index() / width;
  const std::int64_t column = thread_index() % width;
  if (row >= rows || sources[row] < 0) return;
  store(to, sources[row] * to.stride + column, load(from, row * from.stride + column));
}

}  // namespace

BlankSteps::BlankSteps(const Queue& queue, const StepWindow& window, const Rows& spread)
    : rows_(spread.count()), sources_(queue.arena.take<std::int32_t>(rows_, Use::activations)) {
  launch(queue, find_sources, threads_for(spread.batch), window, spread, sources_.get());
}

void BlankSteps::spread(const Queue& queue, const Matrix& from, const Matrix& to, int width) const {
  launch(queue, spread_steps, threads_for(rows_ * to.stride), sources_.get(), rows_, from, to, width);
}

void BlankSteps::collect(const Queue& queue, const Matrix& from, const Matrix& to, int width) const {
  launch(queue, collect_steps, threads_for(rows_ * width), sources_.get(), rows_, from, to, width);
}

}  // namespace trainer::internal::cuda
