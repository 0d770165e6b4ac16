#pragma once

#include <vector_types.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "card.hpp"
#include "internal/recurrent_engine.hpp"
#include "queue.hpp"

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

/// An order of 16 units that puts the first pair of each four before all the second pairs. It gives the unit
/// at an index, and the next function the reverse.
constexpr int span_units = 16;
constexpr int unit_in_span(int index) { return index % 8 / 2 * 4 + index % 2 + index / 8 * 2; }
constexpr int index_in_span(int unit) { return unit / 4 * 2 + unit % 2 + unit % 4 / 2 * 8; }

/// A recurrent weight: the one that takes unit `column` of h to a slot of `unit`.
struct WeightIndex {
  int unit;
  int slot;
  int column;
};

/// One layer's canonical weights, or their gradients.
template <class T>
struct LayerWeights {
  Cell cell;
  int input;
  int hidden;
  /// `hidden` in whole groups of 8, or spans. The extra units have zeros for weights, and stay 0.
  int padded;
  /// Whether `gates` has its units in the order of unit_in_span. Threads of four units then move whole
  /// 32-byte sectors with each access, and not the halves of twice as many.
  bool interleaved;
  Format stored;  ///< fp32, or the sweeper's format.
  int directions;
  std::array<CellWeights<T>, 2> of_direction;

  /// The slots of a step, over all directions.
  constexpr int width() const { return directions * padded * slots; }
  /// Zeros outside the canonical matrix. `Number` has the size of those that are stored.
  template <class Number = float>
  constexpr Number recurrent(int direction, WeightIndex at) const {
    const int gate = recurrent_gate(cell, at.slot);
    if (gate < 0 || at.unit >= hidden || at.column >= hidden) return 0;
    const auto* matrix = static_cast<const Number*>(of_direction[direction].recurrent);
    return matrix[(gate * hidden + at.unit) * hidden + at.column];
  }
};

enum class SweepPass { forward, backward };

/// What the forward and the backward sweep of a layer share. Untyped arrays have the sweeper's format.
///
/// A sweep in one direction may cover only a chunk of the steps. All arrays then start at that chunk.
struct Sweep {
  Rows rows;
  int first_step;  ///< Of the chunk. The lengths are those of the whole sequences.
  int copies;  ///< How many such recurrences share the card: the directions, or the layers of a wavefront.
  const std::int32_t* resets;  ///< As in RecurrentForward.
  LayerWeights<const void> weights;
  const void* packed;  ///< What Sweeper::pack wrote for this sweep.
  /// [rows, directions, padded, slots]. Forward finds the input's GEMM here, unless it is given x, and leaves
  /// the activations; backward replaces those by the gradients. Padding rows hold zeros throughout.
  void* gates;
  /// [rows, directions, padded]: c (a GRU's h) before each step, and zeros in the padding. Null for
  /// inference.
  void* memory;
  DropoutMask mask;  ///< On the output.

  /// A sequence's real steps within the chunk, from its whole length, which the host may not have checked.
  constexpr int steps_within(int length) const {
    return std::min(std::max(length, first_step) - first_step, rows.steps);
  }
};

/// States are [directions, batch, hidden], and may be null.
struct ForwardSweep : Sweep {
  /// Null unless the sweep is to multiply it. It has as many columns as a row of the weights.
  Matrix x;
  Matrix input_weights;  ///< A row for each slot of `gates`.
  const float4* biases;  ///< [directions, padded]: the sum of both, by slot.
  Matrix y;              ///< [rows, directions * hidden], in fp32 or the sweeper's format.
  void* previous_h;      ///< Like `memory`, for h, but with the next two as its strides. Null if not wanted.
  unsigned previous_h_stride;  ///< From a row to the next.
  unsigned previous_h_step;    ///< From a direction to the next.
  const float* h_0;
  const float* c_0;
  float* h_n;
  float* c_n;
};

struct BackwardSweep : Sweep {
  /// Like y. In 16 bits, it must be aligned to 8 bytes, and the layer's units must be a multiple of 4.
  Matrix dy;
  const float* dh_n;
  const float* dc_n;
  float* dh_0;
  float* dc_0;
  /// [Sweeper::bias_parts, directions, padded, slots]; they add up to the biases' gradient.
  float* bias_sums;
};

/// A forward and a backward kernel, for one width and format.
class Sweeper {
 public:
  virtual ~Sweeper() = default;

  virtual bool interleaves() const { return false; }
  /// Forward multiplies an input of up to so many columns itself.
  virtual int max_input() const { return 0; }
  /// An estimate for one step of the whole batch. It follows from the shape and from
  /// what the card reports, so the choice among sweepers repeats.
  virtual double cycles_per_step(SweepPass pass, int batch, int copies) const = 0;
  virtual int bias_parts(int batch) const = 0;
  /// For one direction, forward or backward.
  virtual std::size_t packed_bytes() const { return 0; }
  virtual void pack(const Queue& /*queue*/, const LayerWeights<const void>& /*weights*/, SweepPass /*pass*/,
                    void* /*packed*/) const {}
  virtual void forward(const Queue& queue, const ForwardSweep& sweep) const = 0;
  virtual void backward(const Queue& queue, const BackwardSweep& sweep) const = 0;
};

using Sweepers = std::vector<std::unique_ptr<Sweeper>>;

constexpr int widest_fp32_sweep = 64;
constexpr int widest_tf32_sweep = 1024;
constexpr int widest_16_bit_sweep = 1536;

/// The instructions that a kernel may use. Later GPUs run an earlier set too, except Hopper's.
enum class InstructionSet {
  turing,  ///< mma.sync in fp16.
  ampere,  ///< Also bf16 and cp.async.
  hopper,  ///< Also clusters, the copy engine and warpgroups.
};

/// On any GPU.
std::unique_ptr<Sweeper> make_fp32_sweeper(const Card& card, Cell cell, int hidden);
/// Adds those that hold a layer of that size and have room on the card. Those for Format::fp32 are as exact
/// as tf32. Each file of instances/ defines one.
template <InstructionSet set, Format format>
void add_tensor_core_sweepers(const Card& card, int hidden, Sweepers& sweepers);

}  // namespace trainer::internal::cuda
