#include "fused/tape.hpp"

#include <limits>

namespace trainer::internal::cuda {

bool FusedTape::output_is_previous_h(int layer) const {
  const RecurrentShape& shape = plan.shape;
  return pass.training && !is_top(layer) && shape.has_cell_state() && pass.dropout.rate == 0 &&
         pass.h_0 == nullptr && pass.resets == nullptr &&
         (shape.directions == 1 || whole_groups(shape.hidden) == shape.hidden);
}

bool FusedTape::joins_operands() const {
  const std::int64_t columns = weights_of(pass.weights, 0).width() / slots + padded_input(0);
  // Joining copies x. If x could serve as it is, that pays only while it is small beside the gates.
  const bool pays_for_copy = !input_serves() || plan.shape.input <= plan.shape.output();
  return pass.training && plan.shape.has_cell_state() && pays_for_copy && !output_is_previous_h(0) &&
         pass.rows.count() * columns <= std::numeric_limits<unsigned>::max();
}

std::vector<std::vector<Chunk>> FusedTape::stages(SweepPass which) const {
  const bool is_forward = which == SweepPass::forward;
  const Wavefront& wavefront = is_forward ? plan.forward : plan.backward;
  const auto first_step = [&](int chunk) {
    return static_cast<int>(std::int64_t{pass.rows.steps} * chunk / wavefront.chunks);
  };
  std::vector<std::vector<Chunk>> all;
  for (const Wavefront::Stage& stage : wavefront.stages(plan.shape.layers)) {
    std::vector<Chunk>& chunks = all.emplace_back();
    for (const Wavefront::Task& task : stage) {
      const int number = is_forward ? task.chunk : wavefront.chunks - 1 - task.chunk;
      chunks.push_back(
          {.layer = is_forward ? task.layer : plan.shape.layers - 1 - task.layer,
           .number = number,
           .first_step = first_step(number),
           .rows = {first_step(number + 1) - first_step(number), pass.rows.batch, pass.rows.lengths},
           .is_first = number == 0,
           .is_last = number + 1 == wavefront.chunks,
           .beside = static_cast<int>(stage.size())});
    }
  }
  return all;
}

Sweep FusedTape::sweep_of(const Chunk& chunk, const void* packed, const Matrix& gates) const {
  const Layer& layer = layers[chunk.layer];
  DropoutMask mask = is_top(chunk.layer) ? DropoutMask{} : pass.dropout.at(chunk.layer);
  mask.first_step += chunk.first_step;
  return {chunk.rows,
          chunk.first_step,
          plan.shape.directions * chunk.beside,
          pass.resets != nullptr ? pass.resets + std::int64_t{chunk.first_step} * pass.rows.batch : nullptr,
          layer.weights,
          packed,
          gates.data,
          chunk.of(layer.memory).data,
          mask};
}

}  // namespace trainer::internal::cuda
