#pragma once

#include <array>

#include "recurrent/schedule.hpp"

namespace trainer::internal::cpu {

/// The states of a layer's directions, or their gradients, by rank.
class RunningState {
 public:
  /// From `values` [directions, batch, width], or zeros.
  RunningState(Machine& machine, Arena& arena, const SortedBatch& batch, int directions, int width,
               const float* values);

  Matrix<float> at(int direction, int rank) const {
    return matrix_.from(direction * batch_.grid().batch + rank, 0);
  }
  /// Does nothing if `values` is null.
  void store(float* values) const;

 private:
  const VectorKernels& vector_;
  const SortedBatch& batch_;
  int directions_;
  int width_;
  OwnedMatrix matrix_;
};

/// One layer on one batch: its forward pass, and what that keeps for the backward pass.
class LayerPass {
 public:
  LayerPass(Machine& machine, const Split& split, const SortedBatch& batch, const RecurrentShape& shape,
            int layer)
      : machine_(machine),
        split_(split),
        batch_(batch),
        layout_(shape, layer, machine.vector.panel_width),
        directions_(shape.directions) {}

  /// Each takes the layer's own part of the stack's pass, and leaves the padding of y or dx alone.
  void forward(Arena& arena, const RecurrentForward& pass);
  void backward(Arena& arena, const RecurrentBackward& pass);

 private:
  class BackwardRecurrence;

  /// One direction's values, by packed row.
  struct Record {
    OwnedMatrix gates;        ///< As CellBlock::gates.
    OwnedMatrix previous_h;   ///< Followed by a narrow input, which backward replaces by its gradient.
    OwnedMatrix previous_c;   ///< LSTM only.
    OwnedMatrix unprojected;  ///< With a projection only.
  };

  RunningState running_state(Arena& arena, int width, const float* values) const {
    return {machine_, arena, batch_, directions_, width, values};
  }
  /// The sequences of a share in the `index`-th step that its direction takes.
  StepRows rows_of(const Share& share, int index) const {
    if (index < 0 || index >= share.steps) return {};
    return batch_.at(share.ranks, share.direction == 0 ? index : share.steps - 1 - index);
  }
  /// A step's rows of the record, with `h` and `c` from their first on.
  CellBlock block_of(const Record& record, StepRows rows, StepRows next, Matrix<float> h,
                     Matrix<float> c) const {
    return {rows.count,
            layout_.padded_hidden,
            layout_.padded_hidden,
            record.gates.from(rows.row, 0),
            h,
            layout_.has_cell_state ? c : h,
            (layout_.has_cell_state ? record.previous_c : record.previous_h).from(rows.row, 0),
            next.count == 0 ? 0 : next.row - rows.row};
  }
  /// A share's part of some columns, in whole panels.
  Interval part_of(int columns, const Share& share) const {
    const int panel = machine_.vector.panel_width;
    return Interval{0, round_up(columns, panel)}.piece(share.part, split_.parts, panel);
  }
  /// Zeros some columns of the share's states, or of their gradients, in the sequences that reset on entering
  /// the `index`-th step that its direction takes.
  void apply_resets(const Share& share, int index, const RunningState& state, Interval columns) const;
  /// How many of these columns of the state are not padding.
  int real_count(Interval columns) const { return std::min(columns.end(), layout_.state) - columns.first; }
  /// A wide input's GEMMs are faster for all steps at once. A narrow one's cost less than another trip of
  /// the gates through memory, so they stay within the step.
  bool narrow() const { return layout_.input <= 96; }

  /// Packs the input or recurrent matrix of each direction as [weighted_columns, columns].
  OwnedMatrix pack_for_backward(Arena& arena, bool recurrent) const;
  /// Leaves the gradients of the sums in the records' gates.
  void recur_backward(Arena& arena, const RecurrentBackward& pass) const;
  void add_weight_gradients(Arena& arena, const RecurrentBackward& pass) const;
  void write_wide_input_gradient(Arena& arena, float* dx) const;
  void write_narrow_input_gradient(float* dx) const;

  Machine& machine_;
  Split split_;
  const SortedBatch& batch_;
  CellLayout layout_;
  int directions_;
  std::array<CellWeights<const float>, 2> weights_{};
  const float* x_ = nullptr;
  std::array<Record, 2> records_;
};

}  // namespace trainer::internal::cpu
