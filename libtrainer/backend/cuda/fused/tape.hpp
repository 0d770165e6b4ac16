// What the two passes of the fused engine share. A layer is one GEMM for the input of all steps and
// directions, then a sweep. Backward it is a GEMM for the gradient from the layer above, then a sweep. In a
// wavefront, each of these is done a chunk at a time.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "device.hpp"
#include "fused/sweep.hpp"
#include "fused/wavefront.hpp"

namespace trainer::internal::cuda {

/// How a stack runs on one shape of batch.
struct FusedPlan {
  const Device& device;
  const RecurrentShape& shape;
  Precision precision;
  const Sweeper& sweeper;
  Wavefront forward;
  Wavefront backward;
};

/// Some steps of one layer, which one sweep covers.
struct Chunk {
  int layer;
  int number;  ///< In the order of time.
  int first_step;
  Rows rows;
  bool is_first;
  bool is_last;
  int beside;  ///< How many chunks its stage has.

  /// Its part of a matrix with a row for each step of each sequence. Null stays null.
  Matrix of(const Matrix& whole) const {
    return whole.data != nullptr ? whole.at(std::int64_t{first_step} * rows.batch) : whole;
  }
};

struct FusedTape final : RecurrentTape {
  struct Layer {
    LayerWeights<const void> weights;
    Operand input_weights;
    std::shared_ptr<void> for_backward;  ///< The recurrent weights, as the sweeper has packed them.
    Operand x;
    Operand gates;
    Operand memory;
    Operand previous_h;            ///< Of the forward direction.
    std::int64_t previous_h_step;  ///< From there to the reverse direction's.
  };

  FusedTape(const FusedPlan& how, const RecurrentForward& of)
      : plan(how), pass(of), layers(plan.shape.layers) {}

  void forward(Arena& arena);
  void backward(Arena& arena, const RecurrentBackward& gradients) override;
  bool reads_input() const override { return input_serves() && !joins_operands(); }
  bool reads_output() const override { return false; }

  /// An x in 16 bits serves the GEMMs as it is, if it has no padding to clear and none to add.
  bool input_serves() const {
    return pass.data_type != Precision::fp32 && pass.rows.lengths == nullptr &&
           padded_input(0) == plan.shape.input;
  }
  /// Whether the h before each step is the layer's own output, one step earlier in its direction.
  bool output_is_previous_h(int layer) const;
  /// Whether the bottom layer's rows are [previous h, x, the reverse direction's previous h]. One GEMM then
  /// gives the gradients of both weights, and reads the gates' gradients once.
  bool joins_operands() const;

  Format format() const { return format_of(plan.precision); }
  bool is_tf32() const { return plan.precision == Precision::tf32; }
  bool is_top(int layer) const { return layer + 1 == plan.shape.layers; }
  /// Rows of whole 16-byte groups get the fast GEMMs.
  int whole_groups(int columns) const { return round_up(columns, 16 / size_of(format())); }
  /// Long rows are worth padding to whole 32-byte sectors.
  int padded_input(int layer) const {
    const int columns = plan.shape.input_of(layer);
    return columns > 64 ? round_up(columns, 32 / size_of(format())) : whole_groups(columns);
  }
  Matrix callers(const void* data, int width) const { return Matrix::of(data, width, pass.data_type); }

  template <class T>
  LayerWeights<T> weights_of(std::span<const CellWeights<T>> cells, int layer) const {
    const RecurrentShape& shape = plan.shape;
    const int first = layer * shape.directions;
    return {shape.cell,
            shape.input_of(layer),
            shape.hidden,
            round_up(shape.hidden, plan.sweeper.interleaves() ? span_units : 8),
            plan.sweeper.interleaves(),
            format_of(pass.weight_type),
            shape.directions,
            {cells[first], cells[first + shape.directions - 1]}};
  }

  /// The chunks of each stage of that pass, from the layer that it has reached first.
  std::vector<std::vector<Chunk>> stages(SweepPass which) const;
  Sweep sweep_of(const Chunk& chunk, const void* packed, const Matrix& gates) const;

  FusedPlan plan;
  RecurrentForward pass;
  std::vector<Layer> layers;
};

/// A layer's h and c between its chunks, or their gradients. Before the first and after the last they lie in
/// the caller's arrays, which hold all layers or are null.
class ChunkStates {
 public:
  ChunkStates() = default;
  ChunkStates(Arena& arena, const RecurrentShape& shape, const Chunk& any)
      : size_(std::int64_t{any.rows.batch} * shape.output()),
        has_c_(shape.has_cell_state()),
        between_(any.is_first && any.is_last ? nullptr : arena.take<float>(4 * size_)) {}

  template <class T>
  std::pair<T*, T*> before(const Chunk& chunk, T* h, T* c) const {
    return chunk.is_first ? of_layer(chunk, h, c) : between<T>(chunk.number);
  }
  template <class T>
  std::pair<T*, T*> after(const Chunk& chunk, T* h, T* c) const {
    return chunk.is_last ? of_layer(chunk, h, c) : between<T>(chunk.number + 1);
  }

 private:
  template <class T>
  std::pair<T*, T*> of_layer(const Chunk& chunk, T* h, T* c) const {
    return {h != nullptr ? h + chunk.layer * size_ : nullptr,
            c != nullptr ? c + chunk.layer * size_ : nullptr};
  }
  /// Two places take turns, since a sweep may write its last state before all its blocks have read the first.
  template <class T>
  std::pair<T*, T*> between(int boundary) const {
    float* const h = between_.get() + boundary % 2 * (2 * size_);
    return {h, has_c_ ? h + size_ : nullptr};
  }

  std::int64_t size_ = 0;
  bool has_c_ = false;
  Buffer<float> between_;
};

}  // namespace trainer::internal::cuda
