// A layer's backward pass. The recurrence turns the record's gates into the gradients of their sums, and the
// rest is GEMMs over all packed rows:
//
//   dW_ih += gates' x        dW_hh += gates' previous_h        dx = gates W_ih
#include "recurrent/layer_pass.hpp"

namespace trainer::internal::cpu {

void LayerPass::backward(Arena& arena, const RecurrentBackward& pass) {
  recur_backward(arena, pass);
  if (!pass.gradients.empty()) add_weight_gradients(arena, pass);
  if (pass.dx != nullptr && !narrow()) write_wide_input_gradient(arena, floats(pass.dx));
  if (pass.dx != nullptr && narrow() && !arena.planning()) write_narrow_input_gradient(floats(pass.dx));
}

OwnedMatrix LayerPass::pack_for_backward(Arena& arena, bool recurrent) const {
  const int columns = recurrent ? layout_.state : layout_.input;
  const int depth = layout_.weighted_columns();
  const int hidden = layout_.hidden;
  OwnedMatrix packed(arena, directions_,
                     std::int64_t{depth} * round_up(columns, machine_.vector.panel_width));
  if (arena.planning()) return packed;
  if (hidden != layout_.padded_hidden) std::fill(packed[0], packed[directions_], 0.0F);
  machine_.for_each(directions_ * layout_.gates, 1.0 * hidden * columns, [&](int i) {
    const int direction = i / layout_.gates;
    const int gate = i % layout_.gates;
    const Matrix<const float> matrix{recurrent ? weights_[direction].recurrent : weights_[direction].input,
                                     columns};
    machine_.vector.pack_panels(
        {matrix.from(gate * hidden, 0)},
        {recurrent ? gate * layout_.padded_hidden : layout_.input_column(gate), hidden}, columns,
        {packed[direction], depth});
  });
  return packed;
}

void LayerPass::add_weight_gradients(Arena& arena, const RecurrentBackward& pass) const {
  const std::int64_t hidden = layout_.hidden;
  // Four gates that are not padded lie as their weights do, and make one GEMM.
  const int parts = layout_.gates == 4 && hidden == layout_.padded_hidden ? 1 : 4;
  std::array<std::array<OutputGradient, 4>, 2> all_slots{};
  std::array<WeightGradients, 2> jobs{};
  for (int direction = 0; direction < directions_; ++direction) {
    const Record& record = records_[direction];
    const auto to = pass.gradients[direction].as<float>();
    std::array<OutputGradient, 4>& slots = all_slots[direction];
    for (int slot = 0; slot < 4; ++slot)
      slots[slot].dy = batch_.packed_in_order(record.gates.from(0, slot * layout_.padded_hidden));
    for (int gate = 0; gate < layout_.gates; ++gate) {
      OutputGradient& of_input = slots[layout_.input_column(gate) / layout_.padded_hidden];
      of_input.dweights[0] = to.input + gate * hidden * layout_.input;
      of_input.dbiases[0] = to.input_bias + gate * hidden;
      OutputGradient& of_state = slots[layout_.recurrent_column(gate) / layout_.padded_hidden];
      of_state.dweights[1] = to.recurrent + gate * hidden * layout_.state;
      of_state.dbiases[1] = to.recurrent_bias + gate * hidden;
    }
    const Input x{batch_.padded_in_order(x_, layout_.input), layout_.input};
    const Input h{batch_.packed_in_order(record.previous_h), layout_.state};
    jobs[direction] = {batch_.rows(), {x, h}, 4 * layout_.hidden / parts, std::span(slots).first(parts)};
  }
  compute(machine_, arena, std::span(jobs).first(directions_));
}

void LayerPass::write_narrow_input_gradient(float* dx) const {
  machine_.for_pieces(batch_.rows().real, directions_ * (layout_.input + 16.0), [&](Interval rows) {
    for (int direction = 0; direction < directions_; ++direction) {
      (direction == 0 ? machine_.vector.copy_rows : machine_.vector.add_rows)(
          {records_[direction].previous_h.from(rows.first, layout_.padded_state)}, rows.count, layout_.input,
          batch_.packed(dx, layout_.input).from(rows.first, 0));
    }
  });
}

void LayerPass::write_wide_input_gradient(Arena& arena, float* dx) const {
  const OwnedMatrix packed = pack_for_backward(arena, false);
  for (int direction = 0; direction < directions_; ++direction) {
    compute(machine_, arena,
            Gemm{.rows = batch_.rows(),
                 .columns = layout_.input,
                 .a = {records_[direction].gates},
                 .b = {packed[direction], layout_.weighted_columns()},
                 .c = batch_.packed(dx, layout_.input),
                 .add = direction > 0});
  }
}

}  // namespace trainer::internal::cpu
