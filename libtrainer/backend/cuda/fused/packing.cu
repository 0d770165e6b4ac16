// Moves weights, and their gradients, between PyTorch's rows and the sweeps'. A block takes one row.
//
//   canonical [gate, unit] x input   <-->   packed [direction, unit, slot] x padded input
#include <array>

#include "formats.cuh"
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

  template <class T>
  __device__ explicit PackedRow(const LayerWeights<T>& layer)
      : direction(blockIdx.x / slots / layer.padded),
        unit(blockIdx.x / slots % layer.padded),
        slot(blockIdx.x % slots) {
    if (layer.interleaved) unit = unit / span_units * span_units + unit_in_span(unit % span_units);
  }

  /// Biases and their sums are never interleaved.
  __device__ int bias_index(int padded) const { return (direction * padded + unit) * slots + slot; }
};

template <Format stored>
__global__ void pack_rows(const __grid_constant__ LayerWeights<const void> weights, Matrix packed,
                          float* biases) {
  const PackedRow row(weights);
  const int gate = input_gate(weights.cell, row.slot);
  if (threadIdx.x == 0) {
    const auto bias = [&](const void* of_gates, int which) {
      const Matrix array{const_cast<void*>(of_gates), 0, stored};
      return which >= 0 && row.unit < weights.hidden ? load(array, which * weights.hidden + row.unit) : 0;
    };
    const CellWeights<const void>& cell = weights.of_direction[row.direction];
    biases[row.bias_index(weights.padded)] =
        bias(cell.input_bias, gate) + bias(cell.recurrent_bias, recurrent_gate(weights.cell, row.slot));
  }
  const int columns = gate >= 0 && row.unit < weights.hidden ? weights.input : 0;
  const Matrix from{const_cast<void*>(weights.of_direction[row.direction].input), 0, stored};
  const std::int64_t start = std::int64_t{gate * weights.hidden + row.unit} * weights.input;
  const auto at = [&](int column) { return column < columns ? load(from, start + column) : 0; };
#pragma unroll 2
  for (int column = 4 * threadIdx.x; column < packed.stride; column += 4 * row_threads) {
    store4(packed, blockIdx.x * packed.stride + column,
           {at(column), at(column + 1), at(column + 2), at(column + 3)});
  }
}

template <Format stored>
__global__ void add_rows(const __grid_constant__ LayerWeights<void> gradients,
                         const __grid_constant__ WeightSums all) {
  const PackedRow row(gradients);
  if (row.unit >= gradients.hidden) return;
  float bias = 0;
  for (int part = threadIdx.x; part < all.bias_parts; part += row_threads)
    bias += all.biases[std::int64_t{part} * gridDim.x + row.bias_index(gradients.padded)];
  bias = block_sum(bias);

  const auto add = [&](int gate, const Matrix& sums, int columns, void* matrix, void* biases) {
    if (gate < 0) return;
    const std::int64_t canonical_row = gate * gradients.hidden + row.unit;
    const float* from = static_cast<const float*>(sums.data) + blockIdx.x * sums.stride;
    const Matrix to{matrix, 0, stored}, to_biases{biases, 0, stored};
    const std::int64_t start = canonical_row * columns;
    // Four loads of each are in flight before the first store.
    for (int first = threadIdx.x; first < columns; first += 4 * row_threads) {
      float sum[4];
#pragma unroll
      for (int i = 0, column = first; i < 4; ++i, column += row_threads)
        sum[i] = column < columns ? load(to, start + column) + from[column] : 0;
#pragma unroll
      for (int i = 0, column = first; i < 4; ++i, column += row_threads) {
        if (column < columns) store(to, start + column, sum[i]);
      }
    }
    if (threadIdx.x == 0) store(to_biases, canonical_row, load(to_biases, canonical_row) + bias);
  };
  const CellWeights<void>& to = gradients.of_direction[row.direction];
  add(input_gate(gradients.cell, row.slot), all.input[row.direction], gradients.input, to.input,
      to.input_bias);
  add(recurrent_gate(gradients.cell, row.slot), all.recurrent[row.direction], gradients.hidden, to.recurrent,
      to.recurrent_bias);
}

}  // namespace

void pack_input_weights(const Queue& queue, const LayerWeights<const void>& weights, const Matrix& packed,
                        float4* biases) {
  const std::array kernels{pack_rows<Format::fp32>, pack_rows<Format::bf16>, pack_rows<Format::fp16>};
  launch(queue, kernels[static_cast<int>(weights.stored)],
         {static_cast<unsigned>(weights.width()), row_threads}, weights, packed,
         reinterpret_cast<float*>(biases));
}

void add_gradients(const Queue& queue, const LayerWeights<void>& gradients, const WeightSums& sums) {
  const std::array kernels{add_rows<Format::fp32>, add_rows<Format::bf16>, add_rows<Format::fp16>};
  launch(queue, kernels[static_cast<int>(gradients.stored)],
         {static_cast<unsigned>(gradients.width()), row_threads}, gradients, sums);
}

}  // namespace trainer::internal::cuda
