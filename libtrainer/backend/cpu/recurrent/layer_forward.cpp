// A layer's forward pass. Each direction keeps a record with a packed row for each real step of each
// sequence:
//
//   gates        [ slot 0 | slot 1 | slot 2 | slot 3 ]     = x W_ih' + h W_hh' + biases, then the activations
//   previous_h   [ h before the step | x, if narrow ]      the left side of the step's GEMMs
//   previous_c   [ c before the step ]
#include <algorithm>

#include "recurrent/layer_pass.hpp"

namespace trainer::internal::cpu {

RunningState::RunningState(Machine& machine, Arena& arena, const SortedBatch& batch, int directions,
                           int width, const float* values)
    : vector_(machine.vector),
      batch_(batch),
      directions_(directions),
      width_(width),
      matrix_(arena, std::int64_t{directions} * batch.grid().batch, round_up(width, vector_.panel_width)) {
  if (arena.planning()) return;
  const int count = batch.grid().batch;
  std::fill(matrix_[0], matrix_[directions * count], 0.0F);
  for (int direction = 0; direction < directions && values != nullptr; ++direction) {
    vector_.copy_rows(batch.ranked(values + std::int64_t{direction} * count * width, width), count, width,
                      {at(direction, 0)});
  }
}

void RunningState::store(float* values) const {
  const int count = batch_.grid().batch;
  for (int direction = 0; direction < directions_ && values != nullptr; ++direction) {
    vector_.copy_rows({at(direction, 0)}, count, width_,
                      batch_.ranked(values + std::int64_t{direction} * count * width_, width_));
  }
}

void LayerPass::apply_resets(const Share& share, int index, const RunningState& state,
                             Interval columns) const {
  if (!batch_.has_resets()) return;
  const int step = share.direction == 0 ? index : share.steps - index;  // in reverse, the one just left
  const Interval ranks{share.ranks.first, rows_of(share, index).count};
  for (int rank = ranks.first; rank < ranks.end(); ++rank) {
    if (!batch_.resets_at(rank, step)) continue;
    std::fill_n(state.at(share.direction, rank)[0] + columns.first, columns.count, 0.0F);
  }
}

void LayerPass::forward(Arena& arena, const RecurrentForward& pass) {
  const VectorKernels& vector = machine_.vector;
  std::ranges::transform(pass.weights, weights_.begin(), &CellWeights<const void>::as<const float>);
  x_ = floats(pass.x);
  const int kept_input = narrow() ? round_up(layout_.input, vector.panel_width) : 0;
  const std::int64_t max_rows = batch_.rows().most;
  for (Record& record : std::span(records_).first(directions_)) {
    record.gates = {arena, max_rows, layout_.all_columns(), Use::activations};
    record.previous_h = {arena, max_rows, layout_.padded_state + kept_input, Use::activations};
    if (layout_.has_cell_state)
      record.previous_c = {arena, max_rows, layout_.padded_hidden, Use::activations};
    if (layout_.projects) record.unprojected = {arena, max_rows, layout_.padded_hidden, Use::activations};
  }

  const OwnedMatrix packed(arena, directions_, PackedCell::size(layout_));
  const std::array cells{PackedCell(vector, layout_, packed[0]),
                         PackedCell(vector, layout_, packed[directions_ - 1])};
  if (!arena.planning()) {
    const int parts = cells[0].parts();
    machine_.for_each(directions_ * parts, 2.0 * packed.stride / parts,
                      [&](int i) { cells[i / parts].pack(weights_[i / parts], i % parts); });
  }

  const Selection<const float> x = batch_.packed(x_, layout_.input);
  for (int direction = 0; direction < directions_ && !narrow(); ++direction) {
    compute(machine_, arena,
            Gemm{batch_.rows(),
                 layout_.weighted_columns(),
                 x,
                 cells[direction].input_weights(),
                 {records_[direction].gates},
                 cells[direction].bias()});
  }

  const RunningState h = running_state(arena, layout_.state, pass.h_0);
  const RunningState c = running_state(arena, layout_.has_cell_state ? layout_.hidden : 1, pass.c_0);
  if (arena.planning()) return;
  const Selection<float> y = batch_.packed(floats(pass.y), directions_ * layout_.state);

  // A turn takes one step and lays out the operands of the next.
  run_recurrence(machine_, split_, batch_, [&](const Share& share) {
    const Record& record = records_[share.direction];
    const Interval units = part_of(layout_.hidden, share);
    const Interval columns = part_of(layout_.state, share);
    const PackedCell& cell = cells[share.direction];
    const StepRows now = rows_of(share, share.turn - 1);
    const StepRows next = rows_of(share, share.turn);
    const Matrix<float> state = h.at(share.direction, share.ranks.first);
    const Matrix<float> output = layout_.projects ? record.unprojected.from(now.row, 0) : state;
    if (share.stage == 0) {
      const Matrix<const float> operands = record.previous_h.from(now.row, 0);
      cell.step(narrow() ? operands.from(0, layout_.padded_state) : Matrix<const float>{}, operands,
                block_of(record, now, next, output, c.at(share.direction, share.ranks.first)), units);
      if (layout_.has_cell_state) apply_resets(share, share.turn, c, units);
      if (layout_.projects) return;
    }
    if (columns.count == 0) return;
    if (layout_.projects) cell.project(now.count, output, state, columns);

    const int first = columns.first;
    vector.copy_rows({state.from(0, first)}, now.count, real_count(columns),
                     y.from(now.row, share.direction * layout_.state + first));
    apply_resets(share, share.turn, h, columns);
    vector.copy_rows({state.from(0, first)}, next.count, columns.count,
                     {record.previous_h.from(next.row, first)});
    if (narrow() && first == 0) {
      vector.copy_rows(x.from(next.row, 0), next.count, layout_.input,
                       {record.previous_h.from(next.row, layout_.padded_state)});
    }
  });
  h.store(pass.h_n);
  c.store(pass.c_n);
}

}  // namespace trainer::internal::cpu
