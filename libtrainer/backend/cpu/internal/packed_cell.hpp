#pragma once

#include "internal/recurrent_engine.hpp"
#include "internal/vector_kernels.hpp"

namespace trainer::internal::cpu {

/// The sizes of one direction of one layer, and where its gates lie among the four slots of CellBlock.
struct CellLayout {
  CellLayout(const RecurrentShape& shape, int layer, int panel_width)
      : cell(shape.cell),
        has_cell_state(shape.has_cell_state()),
        projects(shape.projection > 0),
        gates(shape.gates()),
        input(shape.input_of(layer)),
        hidden(shape.hidden),
        state(shape.state()),
        padded_hidden(round_up(hidden, panel_width)),
        padded_state(round_up(state, panel_width)) {}

  /// The first column of a gate's slot. The input weights fill the first slots and the recurrent weights the
  /// last, so with three gates the two shares of the last gate stay apart.
  int input_column(int gate) const { return (gate + 4 - gates) % gates * padded_hidden; }
  int recurrent_column(int gate) const { return (gate + 4 - gates) * padded_hidden; }
  int weighted_columns() const { return gates * padded_hidden; }
  int all_columns() const { return 4 * padded_hidden; }

  Cell cell;
  bool has_cell_state;
  bool projects;
  int gates;
  int input;
  int hidden;
  int state;
  int padded_hidden;  ///< Whole panels. The added units have no weights and stay zero.
  int padded_state;
};

/// One cell's weights as the forward pass reads them, in memory that it doesn't own.
class PackedCell {
 public:
  /// The floats that it needs: whole cache lines.
  static std::int64_t size(const CellLayout& layout);
  PackedCell(const VectorKernels& vector, const CellLayout& layout, float* memory);

  /// Packing comes in parts, which may run at the same time.
  int parts() const { return 2 * layout_.gates + 1; }
  void pack(const CellWeights<const float>& weights, int part) const;

  /// gates [rows, weighted_columns] = x input_weights() + bias() is the input's share of the sums.
  Panels input_weights() const { return input_; }
  const float* bias() const { return bias_; }

  /// Takes some units of `block`, which starts at unit 0, through a step from the state `h`. Without `x`,
  /// the gates hold the input's share already.
  void step(Matrix<const float> x, Matrix<const float> h, const CellBlock& block, Interval units) const;
  /// Some columns of h [rows, padded_state] from the cell's output [rows, hidden].
  void project(int rows, Matrix<const float> output, Matrix<float> h, Interval columns) const;

 private:
  const VectorKernels& vector_;
  CellLayout layout_;
  Panels input_;
  Panels recurrent_;
  float* bias_;
  Panels projection_;
};

/// The part of a block that holds `units`.
inline CellBlock units_of(const CellBlock& block, Interval units) {
  return {block.rows,
          units.count,
          block.slot_stride,
          block.gates.from(0, units.first),
          block.h.from(0, units.first),
          block.c.from(0, units.first),
          block.previous.from(0, units.first),
          block.next_rows};
}

}  // namespace trainer::internal::cpu
