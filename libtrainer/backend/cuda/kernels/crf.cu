// A conditional random field's loss, gradients and best paths; the arithmetic is in crf_lattice.hpp.
//
//   step 0    step 1    step 2
//   [tag 0]\-/[tag 0]\-/[tag 0]    A block walks one sequence's steps in one direction, with
//   [tag 1]/-\[tag 1]/-\[tag 1]    its threads across the tags, and a barrier after each step.
#include <algorithm>

#include "internal/crf_lattice.hpp"
#include "kernels/kernels.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

unsigned threads_over_tags(int tags) { return std::min(256, (tags + 31) / 32 * 32); }

// A block per sequence, free or clamped, and direction.
__global__ void fill_lattice(CrfLattice lattice) {
  const int sequence = blockIdx.x;
  const int clamped = blockIdx.y;
  const int direction = blockIdx.z;
  const int length = lattice.loss.rows.length(sequence);
  for (int n = 0; n < length; ++n) {
    for (int tag = threadIdx.x; tag < lattice.tags(); tag += blockDim.x) {
      lattice.extend(sequence, clamped, direction, n, tag);
    }
    __syncthreads();
  }
  if (direction == 0 && threadIdx.x == 0) lattice.close(sequence, clamped);
}

// A thread per score; the first threads also take a sequence's term each.
__global__ void write_terms_and_gradient(CrfLattice lattice) {
  const LossOperands& loss = lattice.loss;
  const std::int64_t index = thread_index();
  if (index < loss.rows.batch) loss.terms[index] = lattice.term(static_cast<int>(index));
  if (loss.gradient == nullptr || index >= loss.rows.count() * loss.width) return;
  const auto row = static_cast<int>(index / loss.width);
  const auto tag = static_cast<int>(index % loss.width);
  loss.gradient[index] = *loss.scale * lattice.score_slope(row / loss.rows.batch, row % loss.rows.batch, tag);
}

// A block per weight.
__global__ void add_weight_gradients(CrfLattice lattice) {
  const Rows& rows = lattice.loss.rows;
  double sum = 0;
  for (int row = threadIdx.x; row < rows.count(); row += blockDim.x) {
    sum += lattice.weight_slope(row / rows.batch, row % rows.batch, blockIdx.x);
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) lattice.weight_gradient(blockIdx.x) += static_cast<float>(*lattice.loss.scale * sum);
}

// A block per sequence.
__global__ void find_best_paths(ViterbiLattice lattice) {
  const op::Viterbi& given = lattice.given;
  const int sequence = blockIdx.x;
  const int length = given.rows.length(sequence);
  for (int step = 0; step < given.rows.steps; ++step) {
    for (int tag = threadIdx.x; tag < given.tags; tag += blockDim.x) {
      given.best[lattice.index(step, sequence) + tag] = 0;
      if (step < length) lattice.extend(sequence, step, tag);
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) lattice.trace_back(sequence);
}

}  // namespace

template <>
void execute(const Device& device, Arena& arena, const op::Crf& operation) {
  const auto& [operands, field] = operation;
  const Rows& rows = operands.rows;
  CrfLattice lattice{operands, field};
  const Buffer<double> cells = arena.take<double>(lattice.cell_count());
  const Buffer<double> totals = arena.take<double>(2 * rows.batch);
  lattice.cells = cells.get();
  lattice.totals = totals.get();

  const Queue queue = device.queue(arena);
  const unsigned directions = operands.gradient == nullptr ? 1 : 2;
  launch(queue, fill_lattice, {dim3(rows.batch, 2, directions), threads_over_tags(operands.width)}, lattice);
  launch(queue, write_terms_and_gradient, threads_for(rows.count() * operands.width), lattice);
  if (field.gradients.transitions != nullptr) {
    launch(queue, add_weight_gradients, {dim3(lattice.weight_count()), 256}, lattice);
  }
}

template <>
void execute(const Device& device, Arena& arena, const op::Viterbi& operands) {
  ViterbiLattice lattice{operands};
  const Buffer<double> cells = arena.take<double>(lattice.cell_count());
  const Buffer<std::int32_t> sources = arena.take<std::int32_t>(lattice.cell_count());
  lattice.cells = cells.get();
  lattice.sources = sources.get();
  launch(device.queue(arena), find_best_paths, {dim3(operands.rows.batch), threads_over_tags(operands.tags)},
         lattice);
}

}  // namespace trainer::internal::cuda
