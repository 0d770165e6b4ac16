#include "recurrent/layer_pass.hpp"

namespace trainer::internal::cpu {

/// Goes back through the steps. A turn brings the state's gradient back from the step after, and takes it
/// through one step's gates.
class LayerPass::BackwardRecurrence {
 public:
  BackwardRecurrence(const LayerPass& layer, Arena& arena, const RecurrentBackward& pass)
      : layer_(layer),
        layout_(layer.layout_),
        vector_(layer.machine_.vector),
        dy_(layer.batch_.packed(floats(pass.dy), layer.directions_ * layout_.state)),
        recurrent_(layer.pack_for_backward(arena, true)),
        input_(layer.narrow() && pass.dx != nullptr ? layer.pack_for_backward(arena, false) : OwnedMatrix()),
        dh_(layer.running_state(arena, layout_.state, pass.dh_n)),
        dc_(layer.running_state(arena, layout_.has_cell_state ? layout_.hidden : 1, pass.dc_n)),
        dunprojected_(layer.running_state(arena, layout_.projects ? layout_.hidden : 1, nullptr)) {
    if (!layout_.projects) return;
    projection_ = {arena, layer.directions_, std::int64_t{layout_.state} * layout_.padded_hidden};
    for (int direction = 0; direction < layer.directions_; ++direction) {
      dprojected_[direction] = {arena, layer.batch_.rows().most, layout_.padded_state};
      if (arena.planning()) continue;
      vector_.pack_panels({{layer.weights_[direction].projection, layout_.hidden}}, {0, layout_.state},
                          layout_.hidden, {projection_[direction], layout_.state});
    }
  }

  void run(const RecurrentBackward& pass) const {
    run_recurrence(layer_.machine_, layer_.split_, layer_.batch_, [this](const Share& share) {
      if (share.stage == 0 && input_.data != nullptr) back_to_input(share);
      if (share.stage == 0) back_to_state(share);
      if (share.stage + 1 == layer_.split_.stages) through_gates(share);
    });
    dh_.store(pass.dh_0);
    dc_.store(pass.dc_0);
  }

  void add_projection_gradient(Arena& arena, int direction, float* gradient) const {
    const SortedBatch& batch = layer_.batch_;
    const OutputGradient all{batch.packed_in_order(dprojected_[direction]), {gradient}};
    const Input unprojected{batch.packed_in_order(layer_.records_[direction].unprojected), layout_.hidden};
    compute(layer_.machine_, arena,
            std::array{WeightGradients{batch.rows(), {unprojected}, layout_.state, {&all, 1}}});
  }

 private:
  /// The step of this turn, or one `offset` later in the forward pass.
  StepRows step_of(const Share& share, int offset = 0) const {
    return layer_.rows_of(share, share.steps - 1 - share.turn + offset);
  }

  void back_to_input(const Share& share) const {
    const Record& record = layer_.records_[share.direction];
    const Interval features = layer_.part_of(layout_.input, share);
    const StepRows after = step_of(share, 1);
    const Panels weights{input_[share.direction], layout_.weighted_columns()};
    vector_.multiply({after.count, features.count, weights.depth, record.gates.from(after.row, 0),
                      weights.from(features.first),
                      record.previous_h.from(after.row, layout_.padded_state + features.first)});
  }

  void back_to_state(const Share& share) const {
    const Interval columns = layer_.part_of(layout_.state, share);
    if (columns.count == 0) return;
    const StepRows now = step_of(share);
    const StepRows after = step_of(share, 1);
    const Matrix<float> dh = dh_.at(share.direction, share.ranks.first).from(0, columns.first);
    const Matrix<float> dgates =
        layer_.records_[share.direction].gates.from(after.row, layout_.recurrent_column(0));
    const Panels weights{recurrent_[share.direction], layout_.weighted_columns()};
    vector_.multiply(
        {after.count, columns.count, weights.depth, dgates, weights.from(columns.first), dh, dh});
    layer_.apply_resets(share, share.steps - share.turn, dh_, columns);
    vector_.add_rows(dy_.from(now.row, share.direction * layout_.state + columns.first), now.count,
                     layer_.real_count(columns), {dh});
    if (!layout_.projects) return;
    vector_.copy_rows({dh}, now.count, columns.count,
                      {dprojected_[share.direction].from(now.row, columns.first)});
    for (int row = 0; row < now.count; ++row) std::fill_n(dh[row], columns.count, 0.0F);
  }

  void through_gates(const Share& share) const {
    const Interval units = layer_.part_of(layout_.hidden, share);
    const StepRows now = step_of(share);
    const Matrix<float> doutput =
        (layout_.projects ? dunprojected_ : dh_).at(share.direction, share.ranks.first);
    if (layout_.projects) {
      const Panels weights{projection_[share.direction], layout_.state};
      vector_.multiply({now.count, units.count, weights.depth, dprojected_[share.direction].from(now.row, 0),
                        weights.from(units.first), doutput.from(0, units.first)});
    }
    if (layout_.has_cell_state) layer_.apply_resets(share, share.steps - share.turn, dc_, units);
    const CellBlock block = layer_.block_of(layer_.records_[share.direction], now, step_of(share, -1),
                                            doutput, dc_.at(share.direction, share.ranks.first));
    vector_.of(layout_.cell).backward(units_of(block, units));
  }

  const LayerPass& layer_;
  const CellLayout& layout_;
  const VectorKernels& vector_;
  Selection<const float> dy_;
  OwnedMatrix recurrent_;  ///< The packed weights have a row for each direction.
  OwnedMatrix input_;      ///< Only if a narrow input wants its gradient.
  OwnedMatrix projection_;
  RunningState dh_;
  RunningState dc_;
  RunningState dunprojected_;
  std::array<OwnedMatrix, 2> dprojected_;  ///< By packed row.
};

void LayerPass::recur_backward(Arena& arena, const RecurrentBackward& pass) const {
  const BackwardRecurrence recurrence(*this, arena, pass);
  if (!arena.planning()) recurrence.run(pass);
  for (int direction = 0; direction < std::ssize(pass.gradients) && layout_.projects; ++direction) {
    recurrence.add_projection_gradient(arena, direction, floats(pass.gradients[direction].projection));
  }
}

}  // namespace trainer::internal::cpu
