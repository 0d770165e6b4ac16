#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "device.hpp"
#include "internal/recurrent_engine.hpp"

// A sweep is the part of a layer that can't be done for all steps at once: the recurrence, in all its
// directions, from one end of the sequences to the other.
//
// Every cell has four *slots*. An LSTM's are its gates i f g o. A GRU's are r, z, and the two halves of n,
// the one from the input and the one from h; its missing weights are zeros. So one layout serves both.
namespace trainer::internal::cuda {

constexpr int slots = 4;

/// Which of the canonical gates a slot holds, or -1.
constexpr int input_gate(Cell cell, int slot) { return cell == Cell::gru && slot == 3 ? -1 : slot; }
constexpr int recurrent_gate(Cell cell, int slot) {
  return cell == Cell::lstm || slot < 2 ? slot : slot == 3 ? 2 : -1;
}

/// One layer's canonical weights, or their gradients.
template <class T>
struct LayerWeights {
  Cell cell;
  int input;
  int hidden;
  int padded;  ///< `hidden` as the kernels round it up. The extra units have zeros for weights, and stay 0.
  int directions;
  std::array<CellWeights<T>, 2> of_direction;

  /// The slots of a step, over all directions.
  constexpr int width() const { return directions * padded * slots; }
  /// Zeros outside the canonical matrix.
  constexpr float recurrent(int direction, int unit, int slot, int column) const {
    const int gate = recurrent_gate(cell, slot);
    if (gate < 0 || unit >= hidden || column >= hidden) return 0;
    return of_direction[direction].recurrent[(gate * hidden + unit) * hidden + column];
  }
};

/// What both ways through a layer share.
struct Sweep {
  Rows rows;
  LayerWeights<const float> weights;
  const void* packed;  ///< What Sweeper::pack wrote for this way.
  /// [rows, directions, padded, slots]. Forward finds the input's GEMM here and leaves the activations;
  /// backward replaces those by the gradients. Padding rows hold zeros throughout.
  void* gates;
  float* memory;     ///< [rows, directions, padded]: c (a GRU's h) before each step; null for inference.
  DropoutMask mask;  ///< On the output.
};

/// States are [directions, batch, hidden], and may be null.
struct ForwardSweep : Sweep {
  Matrix y;           ///< [rows, directions * hidden]
  Matrix previous_h;  ///< [rows, directions * padded]: h before each step; null for inference.
  const float* h_0;
  const float* c_0;
  float* h_n;
  float* c_n;
};

struct BackwardSweep : Sweep {
  const float* dy;
  std::int64_t dy_stride;
  const float* dh_n;
  const float* dc_n;
  float* dh_0;
  float* dc_0;
  /// [Sweeper::bias_parts, directions, padded, slots]; they add up to the biases' gradient.
  float* bias_sums;
};

/// A pair of kernels for one cell, width and format.
class Sweeper {
 public:
  virtual ~Sweeper() = default;

  virtual int padded() const = 0;
  virtual bool takes_in_one_wave(int /*batch*/, int /*directions*/) const { return true; }
  virtual int bias_parts(int batch) const = 0;
  /// For one direction and one way.
  virtual std::size_t packed_bytes() const { return 0; }
  /// `for_backward` may be null.
  virtual void pack(const Queue& /*queue*/, const LayerWeights<const float>& /*weights*/,
                    void* /*for_forward*/, void* /*for_backward*/) const {}
  virtual void forward(const Queue& queue, const ForwardSweep& sweep) const = 0;
  virtual void backward(const Queue& queue, const BackwardSweep& sweep) const = 0;
};

/// For one layer, from that for the narrowest batches to that for the widest.
using Sweepers = std::vector<std::unique_ptr<Sweeper>>;

constexpr int widest_block_sweep = 64;
constexpr int widest_cluster_sweep = 1024;

/// fp32, a block per sequence, on any GPU.
std::unique_ptr<Sweeper> make_block_sweeper(Cell cell, int hidden);
/// 16 bits, a cluster per tile of sequences, on Hopper. None if the card has no room for such a cluster.
template <Format format>
Sweepers make_cluster_sweepers(Cell cell, int hidden);

}  // namespace trainer::internal::cuda
