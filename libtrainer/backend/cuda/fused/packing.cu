#include "formats.cuh"
#include "fused/cluster_geometry.hpp"
#include "fused/packing.hpp"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

constexpr unsigned row_threads = 128;

/// The packed row that this block stands for.
struct PackedRow {
  int direction;
  int unit;
  int slot;

  __device__ explicit PackedRow(int padded)
      : direction(blockIdx.x / slots / padded), unit(blockIdx.x / slots % padded), slot(blockIdx.x % slots) {}
};

__global__ void pack_rows(const __grid_constant__ LayerWeights<const float> weights, Matrix packed) {
  const PackedRow row(weights.padded);
  const int gate = input_gate(weights.cell, row.slot);
  const int columns = gate >= 0 && row.unit < weights.hidden ? weights.input : 0;
  const float* from = weights.of_direction[row.direction].input +
                      std::int64_t{gate * weights.hidden + row.unit} * weights.input;
  const auto at = [&](int column) { return column < columns ? from[column] : 0; };
#pragma unroll 2
  for (int column = 4 * threadIdx.x; column < packed.stride; column += 4 * row_threads) {
    store4(packed, blockIdx.x * packed.stride + column,
           {at(column), at(column + 1), at(column + 2), at(column + 3)});
  }
}

__global__ void add_rows(const __grid_constant__ LayerWeights<float> gradients, Matrix of_input,
                         Matrix of_recurrent, const float* bias_sums, int bias_parts) {
  const PackedRow row(gradients.padded);
  if (row.unit >= gradients.hidden) return;
  float bias = 0;
  for (int part = threadIdx.x; part < bias_parts; part += row_threads)
    bias += bias_sums[std::int64_t{part} * gridDim.x + blockIdx.x];
  bias = block_sum(bias);

  const auto add = [&](int gate, const Matrix& sums, int columns, float* matrix, float* biases) {
    if (gate < 0) return;
    const std::int64_t canonical_row = gate * gradients.hidden + row.unit;
    const float* from = static_cast<const float*>(sums.data) + blockIdx.x * sums.stride;
    float* to = matrix + canonical_row * columns;
    // Four loads of each are in flight before the first store.
    for (int first = threadIdx.x; first < columns; first += 4 * row_threads) {
      float sum[4];
#pragma unroll
      for (int i = 0, column = first; i < 4; ++i, column += row_threads)
        sum[i] = column < columns ? to[column] + from[column] : 0;
#pragma unroll
      for (int i = 0, column = first; i < 4; ++i, column += row_threads) {
        if (column < columns) to[column] = sum[i];
      }
    }
    if (threadIdx.x == 0) biases[canonical_row] += bias;
  };
  const CellWeights<float>& to = gradients.of_direction[row.direction];
  add(input_gate(gradients.cell, row.slot), of_input, gradients.input, to.input, to.input_bias);
  add(recurrent_gate(gradients.cell, row.slot), of_recurrent, gradients.hidden, to.recurrent,
      to.recurrent_bias);
}

// The grid is (forward fragments, then backward ones; blocks; directions). A fragment's four words hold rows
// lane / 4 and 8 more, then the same 8 columns on; a word holds columns lane % 4 * 2 and the next.
__global__ void gather_fragments(const __grid_constant__ LayerWeights<const float> weights,
                                 ClusterGeometry geometry, Format format, uint4* for_forward,
                                 uint4* for_backward) {
  const bool forward = static_cast<int>(blockIdx.x) < geometry.forward_fragments();
  const int fragment = forward ? blockIdx.x : blockIdx.x - geometry.forward_fragments();
  const int rank = blockIdx.y;
  const int first_unit = rank * geometry.units();
  const int lane = threadIdx.x % 32;

  const auto weight = [&](int lower, int column) {
    const int within = unit_in_span(column);
    if (forward) {
      const int half = threadIdx.x / (geometry.mma_threads() / 2);
      const int row = threadIdx.x % (geometry.mma_threads() / 2) / 4;
      const int unit = first_unit + row / span_units * span_units + unit_in_span(row % span_units);
      return weights.recurrent(blockIdx.z, unit, fragment % 2 * 2 + lower,
                               half * (weights.padded / 2) + fragment / 2 * span_units + within);
    }
    // The columns are the slots of every fourth unit of one of the block's spans. The rows are such that a
    // lane has eight units in a row once the sums of a pair are transposed.
    const int pair = geometry.pair_of(rank, threadIdx.x / 32, fragment / geometry.fragments_per_pair());
    const int k = fragment % geometry.fragments_per_pair() / 2;
    const int unit = first_unit + k / 4 * span_units + within / slots * 4 + k % 4;
    return weights.recurrent(blockIdx.z, unit, within % slots,
                             32 * pair + lane / 8 * 8 + fragment % 2 * 4 + lower * 2 + lane / 4 % 2);
  };
  const auto word = [&](int i) {
    const int column = i / 2 * 8 + lane % 4 * 2;
    return pack(weight(i % 2, column), weight(i % 2, column + 1), format);
  };
  const int count = forward ? geometry.forward_fragments() : geometry.backward_fragments();
  (forward
       ? for_forward
       : for_backward)[((blockIdx.z * gridDim.y + rank) * count + fragment) * blockDim.x + threadIdx.x] = {
      word(0), word(1), word(2), word(3)};
}

}  // namespace

void pack_input_weights(const Queue& queue, const LayerWeights<const float>& weights, const Matrix& packed) {
  launch(queue, pack_rows, {static_cast<unsigned>(weights.width()), row_threads}, weights, packed);
}

void add_gradients(const Queue& queue, const LayerWeights<float>& gradients, const Matrix& of_input,
                   const Matrix& of_recurrent, const float* bias_sums, int bias_parts) {
  launch(queue, add_rows, {static_cast<unsigned>(gradients.width()), row_threads}, gradients, of_input,
         of_recurrent, bias_sums, bias_parts);
}

void pack_fragments(const Queue& queue, const LayerWeights<const float>& weights, ClusterGeometry geometry,
                    Format format, void* for_forward, void* for_backward) {
  const int fragments =
      geometry.forward_fragments() + (for_backward != nullptr ? geometry.backward_fragments() : 0);
  launch(queue, gather_fragments,
         {dim3(fragments, geometry.blocks(), weights.directions), dim3(geometry.mma_threads())}, weights,
         geometry, format, static_cast<uint4*>(for_forward), static_cast<uint4*>(for_backward));
}

}  // namespace trainer::internal::cuda
