#include "recurrent/layer_pass.hpp"

namespace trainer::internal::cpu {

void LayerPass::backward(Arena& arena, const LayerBackward& pass) {
  recur_backward(arena, pass);
  if (!pass.gradients.empty()) add_weight_gradients(arena, pass);
  if (pass.dx != nullptr) write_input_gradient(arena, pass.dx);
}

OwnedMatrix LayerPass::pack_for_backward(Arena& arena, bool recurrent) const {
  const int columns = recurrent ? layout_.state : layout_.input;
  const int depth = layout_.weighted_columns();
  const int hidden = layout_.hidden;
  OwnedMatrix packed(arena, directions_,
                     std::int64_t{depth} * round_up(columns, machine_.vector.panel_width));
  if (arena.planning()) return packed;
  if (hidden != layout_.padded_hidden) std::fill(packed[0], packed[directions_], 0.0F);
  machine_.for_pieces(directions_ * layout_.gates, 1.0 * hidden * columns, [&](Interval piece) {
    for (int i = piece.first; i < piece.end(); ++i) {
      const int direction = i / layout_.gates;
      const int gate = i % layout_.gates;
      const Matrix<const float> matrix{recurrent ? weights_[direction].recurrent : weights_[direction].input,
                                       columns};
      machine_.vector.pack_panels(
          {matrix.from(gate * hidden, 0)},
          {recurrent ? gate * layout_.padded_hidden : layout_.input_column(gate), hidden}, columns,
          {packed[direction], depth});
    }
  });
  return packed;
}

/// Leaves the gradients of the sums in the records' gates.
void LayerPass::recur_backward(Arena& arena, const LayerBackward& pass) {
  const VectorKernels& vector = machine_.vector;
  const OwnedMatrix recurrent = pack_for_backward(arena, true);
  const RunningState dh(machine_, arena, batch_, directions_, layout_.state, pass.dh_n);
  const RunningState dc(machine_, arena, batch_, directions_, layout_.gru ? 1 : layout_.hidden, pass.dc_n);
  const RunningState dunprojected(machine_, arena, batch_, directions_, layout_.projects ? layout_.hidden : 1,
                                  nullptr);
  OwnedMatrix projection;
  std::array<OwnedMatrix, 2> dprojected;  // by packed row
  if (layout_.projects)
    projection = {arena, directions_, std::int64_t{layout_.state} * layout_.padded_hidden};
  for (int direction = 0; direction < directions_ && layout_.projects; ++direction) {
    dprojected[direction] = {arena, batch_.rows().most, layout_.padded_state};
    if (arena.planning()) continue;
    vector.pack_panels({{weights_[direction].projection, layout_.hidden}}, {0, layout_.state}, layout_.hidden,
                       {projection[direction], layout_.state});
  }
  const Selection<const float> dy = batch_.packed(pass.dy, directions_ * layout_.state);

  // A turn brings the state's gradient back from the step after, and takes it through one step's gates.
  const auto take_turn = [&](const Share& share) {
    const Record& record = records_[share.direction];
    const StepRows now = rows_of(share, share.steps - 1 - share.turn);
    Matrix<float> doutput = dh.at(share.direction, share.ranks.first);
    if (share.stage == 0 && share.columns.count > 0) {
      const int first = share.columns.first;
      const int depth = layout_.weighted_columns();
      const StepRows after = rows_of(share, share.steps - share.turn);
      const Matrix<float> own = doutput.from(0, first);
      vector.multiply({after.count, share.columns.count, depth,
                       record.gates.from(after.row, layout_.recurrent_column(0)),
                       Panels{recurrent[share.direction], depth}.from(first), own, own});
      vector.add_rows(dy.from(now.row, share.direction * layout_.state + first), now.count,
                      real_columns(share), {own});
      if (layout_.projects) {
        vector.copy_rows({own}, now.count, share.columns.count,
                         {dprojected[share.direction].from(now.row, first)});
        for (int row = 0; row < now.count; ++row) std::fill_n(own[row], share.columns.count, 0.0F);
      }
    }
    if (layout_.projects) {
      if (share.stage == 0) return;
      doutput = dunprojected.at(share.direction, share.ranks.first);
      vector.multiply({now.count,
                       share.units.count,
                       layout_.state,
                       dprojected[share.direction].from(now.row, 0),
                       Panels{projection[share.direction], layout_.state}.from(share.units.first),
                       doutput.from(0, share.units.first),
                       {}});
    }
    const StepRows next = rows_of(share, share.steps - 2 - share.turn);
    const CellBlock block = block_of(record, now, next, doutput, dc.at(share.direction, share.ranks.first));
    (layout_.gru ? vector.gru_backward : vector.lstm_backward)(units_of(block, share.units));
  };
  if (!arena.planning()) {
    run_recurrence(machine_, batch_, layout_, directions_, take_turn);
    dh.store(pass.dh_0);
    dc.store(pass.dc_0);
  }

  for (int direction = 0; direction < std::ssize(pass.gradients) && layout_.projects; ++direction) {
    const OutputGradient all{{dprojected[direction]}, {pass.gradients[direction].projection}};
    const Input unprojected{{records_[direction].unprojected}, layout_.hidden};
    compute(machine_, arena, WeightGradients{batch_.rows(), {unprojected}, layout_.state, {&all, 1}});
  }
}

void LayerPass::add_weight_gradients(Arena& arena, const LayerBackward& pass) const {
  const std::int64_t hidden = layout_.hidden;
  // An LSTM's slots, unless they are padded, lie as its weights do.
  const int parts = !layout_.gru && hidden == layout_.padded_hidden ? 1 : 4;
  for (int direction = 0; direction < directions_; ++direction) {
    const Record& record = records_[direction];
    const CellWeights<float>& to = pass.gradients[direction];
    std::array<OutputGradient, 4> slots{};
    for (int slot = 0; slot < 4; ++slot)
      slots[slot].dy = {record.gates.from(0, slot * layout_.padded_hidden)};
    for (int gate = 0; gate < layout_.gates; ++gate) {
      OutputGradient& of_input = slots[layout_.input_column(gate) / layout_.padded_hidden];
      of_input.dweights[0] = to.input + gate * hidden * layout_.input;
      of_input.dbiases[0] = to.input_bias + gate * hidden;
      OutputGradient& of_state = slots[layout_.recurrent_column(gate) / layout_.padded_hidden];
      of_state.dweights[1] = to.recurrent + gate * hidden * layout_.state;
      of_state.dbiases[1] = to.recurrent_bias + gate * hidden;
    }
    const Input x{batch_.packed(x_, layout_.input), layout_.input};
    const Input h{{record.previous_h}, layout_.state};
    compute(
        machine_, arena,
        WeightGradients{batch_.rows(), {x, h}, 4 * layout_.hidden / parts, std::span(slots).first(parts)});
  }
}

void LayerPass::write_input_gradient(Arena& arena, float* dx) const {
  const OwnedMatrix packed = pack_for_backward(arena, false);
  for (int direction = 0; direction < directions_; ++direction) {
    compute(machine_, arena,
            Product{.rows = batch_.rows(),
                    .columns = layout_.input,
                    .a = {records_[direction].gates},
                    .b = {packed[direction], layout_.weighted_columns()},
                    .c = batch_.packed(dx, layout_.input),
                    .add = direction > 0});
  }
}

}  // namespace trainer::internal::cpu
