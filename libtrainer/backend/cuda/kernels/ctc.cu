// The CTC loss and its gradient; the arithmetic is in ctc_lattice.hpp.
//
//   states:  -  a  -  b  -       A cell sums the cells of the step before at its own state and up to two
//   step 0   o  o                before it. A block walks one sequence's steps in one direction, with its
//   step 1   o  o  o  o          threads across the states, and a barrier after each step.
#include <algorithm>

#include "internal/ctc_lattice.hpp"
#include "kernels/kernels.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

/// Chains the places of a transcript that hold one label, so that one thread can add up their shares in a
/// fixed order.
struct Link {
  bool is_first;
  int next;  ///< -1 at the end.
};

// A warp per row.
__global__ void normalize_rows(CtcLattice lattice) {
  const LossOperands& loss = lattice.loss;
  const std::int64_t row = thread_index() / 32;
  if (row >= loss.rows.count()) return;
  const float* scores = loss.output + row * loss.width;
  float largest = -INFINITY;
  for (int k = threadIdx.x % 32; k < loss.width; k += 32) largest = fmaxf(largest, scores[k]);
  for (int distance = 16; distance > 0; distance /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
  }
  float sum = 0;
  for (int k = threadIdx.x % 32; k < loss.width; k += 32) sum += expf(scores[k] - largest);
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) lattice.normalizers[row] = double{largest} + logf(sum);
}

__device__ void link_labels(const CtcLattice& lattice, int sequence, Link* links) {
  const int count = lattice.transcripts.rows.length(sequence);
  for (int place = threadIdx.x; place < count; place += blockDim.x) {
    const int own = lattice.label(sequence, 2 * place + 1);
    Link link{true, -1};
    for (int other = count - 1; other >= 0; --other) {
      if (lattice.label(sequence, 2 * other + 1) != own) continue;
      if (other > place) link.next = other;
      if (other < place) link.is_first = false;
    }
    links[lattice.row(place, sequence)] = link;
  }
}

// A block per sequence and direction. Direction 0 then gives the loss, and direction 1 the links.
__global__ void fill_lattice(CtcLattice lattice, Link* links) {
  const int sequence = blockIdx.x;
  const int direction = blockIdx.y;
  const int length = lattice.loss.rows.length(sequence);
  const int states = lattice.states(sequence);
  for (int n = 0; n < length; ++n) {
    for (int i = threadIdx.x; i < states; i += blockDim.x) lattice.extend(sequence, direction, n, i);
    __syncthreads();
  }
  if (direction == 1) return link_labels(lattice, sequence, links);

  double sum = 0;
  for (int step = threadIdx.x; step < length; step += blockDim.x) {
    sum += lattice.normalizers[lattice.row(step, sequence)];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0)
    lattice.loss.terms[sequence] = lattice.term(sequence, sum, lattice.log_total(sequence));
}

// A warp per row: the softmax, less each class's share of the paths.
__global__ void write_gradient(CtcLattice lattice, const Link* links) {
  const LossOperands& loss = lattice.loss;
  const std::int64_t row = thread_index() / 32;
  if (row >= loss.rows.count()) return;
  const int lane = threadIdx.x % 32;
  const int step = static_cast<int>(row) / loss.rows.batch;
  const int sequence = static_cast<int>(row) % loss.rows.batch;
  const double total = loss.rows.is_real(step, sequence) ? lattice.log_total(sequence) : log_zero;
  const float scale = *loss.scale;
  float* gradient = loss.gradient + row * loss.width;
  for (int k = lane; k < loss.width; k += 32) {
    gradient[k] =
        total == log_zero ? 0 : scale * exp_of(lattice.score(step, sequence, k) - lattice.normalizers[row]);
  }
  if (total == log_zero) return;
  __syncwarp();

  const int count = lattice.transcripts.rows.length(sequence);
  float blanks = 0;
  for (int place = lane; place <= count; place += 32)
    blanks += lattice.occupancy(sequence, step, 2 * place, total);
  blanks = warp_sum(blanks);
  if (lane == 0) gradient[CtcLattice::blank] -= scale * blanks;

  for (int first = lane; first < count; first += 32) {
    const int label = lattice.label(sequence, 2 * first + 1);
    if (label < 0 || !links[lattice.row(first, sequence)].is_first) continue;
    float share = 0;
    for (int place = first; place >= 0; place = links[lattice.row(place, sequence)].next) {
      share += lattice.occupancy(sequence, step, 2 * place + 1, total);
    }
    gradient[label] -= scale * share;
  }
}

}  // namespace

template <>
void execute(const Device& device, Arena& arena, const op::Ctc& operation) {
  const auto& [operands, transcripts] = operation;
  CtcLattice lattice{operands, transcripts};
  const Buffer<double> cells = arena.take<double>(lattice.cell_count());
  const Buffer<double> normalizers = arena.take<double>(operands.rows.count());
  const Buffer<Link> links = arena.take<Link>(transcripts.rows.count());
  lattice.cells = cells.get();
  lattice.normalizers = normalizers.get();

  const Queue queue = device.queue(arena);
  const LaunchShape warp_per_row = threads_for(32 * operands.rows.count());
  const unsigned directions = operands.gradient == nullptr ? 1 : 2;
  const unsigned threads = std::min(512, (lattice.max_states() + 31) / 32 * 32);
  launch(queue, normalize_rows, warp_per_row, lattice);
  launch(queue, fill_lattice, {dim3(operands.rows.batch, directions), threads}, lattice, links.get());
  if (directions == 2) launch(queue, write_gradient, warp_per_row, lattice, links.get());
}

}  // namespace trainer::internal::cuda
