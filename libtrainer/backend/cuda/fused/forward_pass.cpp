// The forward pass of the fused engine. A sweep leaves multiprocessors idle, so the side stream packs the
// later weights beside the first one.
#include <vector>

#include "fork.hpp"
#include "fused/packing.hpp"
#include "fused/tape.hpp"
#include "gemm.hpp"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

void clear_rows(const Queue& queue, const Matrix& matrix, std::int64_t first, std::int64_t count) {
  queue_zeros(queue, matrix.at(first).data, count * matrix.stride * size_of(matrix.format));
}

class ForwardPass {
 public:
  ForwardPass(FusedTape& tape, Arena& arena)
      : tape_(tape),
        pass_(tape.pass),
        shape_(tape.plan.shape),
        device_(tape.plan.device),
        sweeper_(tape.plan.sweeper),
        arena_(arena),
        main_(device_.queue(arena)),
        side_(device_.side_queue(arena)),
        work_(shape_.layers) {}

  void run_all() {
    for (int layer = 0; layer < shape_.layers; ++layer) take_weights(layer);
    place_input();
    Fork start(device_, arena_, 3);
    if (!tape_.reads_input()) {
      run(start[0], {{tape_.callers(pass_.x, shape_.input), tape_.layers[0].x, pass_.rows, shape_.input,
                      tape_.padded_input(0) - shape_.input}});
    }
    pack(start[1], start[2], 0);
    start.join();

    for (const std::vector<Chunk>& stage : tape_.stages(SweepPass::forward)) {
      if (stage.back().is_first) start_layer(stage.back());
      Fork lanes(device_, arena_, stage[0].beside);
      for (int lane = 0; const Chunk& chunk : stage) sweep(lanes[lane++], chunk);
      lanes.join();
      if (!stage[0].is_last) continue;
      work_[stage[0].layer] = {};
      if (!pass_.training) tape_.layers[stage[0].layer] = {};
    }
    device_.order(side_, main_);
  }

 private:
  /// What a layer needs in this pass alone.
  struct Work {
    Buffer<float4> biases;
    std::shared_ptr<void> packed;
    ChunkStates states;
  };

  Operand new_rows(std::int64_t columns, std::int64_t more = 0) const {
    return {arena_, pass_.rows.count() + more, columns, tape_.format(), Use::activations};
  }

  void take_weights(int index) {
    FusedTape::Layer& layer = tape_.layers[index];
    layer.weights = tape_.weights_of(pass_.weights, index);
    layer.input_weights = Operand(arena_, layer.weights.width(), tape_.padded_input(index), tape_.format());
    const std::size_t bytes = shape_.directions * sweeper_.packed_bytes();
    if (pass_.training) layer.for_backward = arena_.take_bytes(bytes, Use::workspace);
    work_[index] = {arena_.take<float4>(layer.weights.width() / slots),
                    arena_.take_bytes(bytes, Use::workspace)};
  }

  void pack(const Queue& for_input, const Queue& for_recurrent, int index) const {
    const FusedTape::Layer& layer = tape_.layers[index];
    pack_input_weights(for_input, layer.weights, layer.input_weights, work_[index].biases.get());
    sweeper_.pack(for_recurrent, layer.weights, SweepPass::forward, work_[index].packed.get());
  }

  void place_input() {
    FusedTape::Layer& layer = tape_.layers[0];
    const int columns = tape_.padded_input(0);
    if (tape_.reads_input()) {
      layer.x = Operand(tape_.callers(pass_.x, columns));
    } else if (tape_.joins_operands()) {
      layer.x = layer.previous_h = new_rows(layer.weights.width() / slots + columns);
      layer.x.data = layer.x.at(0, layer.weights.padded).data;
      layer.previous_h_step = layer.weights.padded + columns;
    } else {
      layer.x = new_rows(columns);
    }
  }

  /// Of a layer below the top. One that serves as the previous h has room for a step of zeros at each end.
  Operand new_output(int index) const {
    const std::int64_t margin = tape_.output_is_previous_h(index) ? pass_.rows.batch : 0;
    Operand y = new_rows(tape_.padded_input(index + 1), 2 * margin);
    y.data = y.at(margin).data;
    if (y.stride != shape_.output()) clear_rows(main_, y, 0, pass_.rows.count());
    return y;
  }

  void start_layer(const Chunk& first) {
    const int index = first.layer;
    FusedTape::Layer& layer = tape_.layers[index];
    if (index == 1) device_.order(side_, main_);  // for the weights
    work_[index].states = ChunkStates(arena_, shape_, first);
    if (!tape_.is_top(index)) tape_.layers[index + 1].x = new_output(index);
    if (!pass_.training) return;

    layer.gates = new_rows(layer.weights.width());
    layer.memory = new_rows(layer.weights.width() / slots);
    // The recurrent weights' gradient needs the h before each step.
    if (tape_.output_is_previous_h(index)) {
      layer.previous_h = tape_.layers[index + 1].x;
      layer.previous_h.data = layer.previous_h.at(-pass_.rows.batch).data;
      layer.previous_h_step = 2 * layer.previous_h.stride * pass_.rows.batch + shape_.hidden;
    } else if (index > 0 || !tape_.joins_operands()) {
      layer.previous_h = shape_.has_cell_state() ? new_rows(layer.memory.stride) : layer.memory;
      layer.previous_h_step = layer.weights.padded;
    }
  }

  /// Returns the product. For inference, it lasts as long as the queue holds its temporaries.
  Matrix multiply_input(const Queue& queue, const Chunk& chunk) const {
    const FusedTape::Layer& layer = tape_.layers[chunk.layer];
    const int width = layer.weights.width();
    const Matrix gates =
        pass_.training
            ? chunk.of(layer.gates)
            : Operand(queue.arena, chunk.rows.count(), width, tape_.format(), Use::activations).at(0);
    device_.gemms->run(queue, {.m = chunk.rows.count(),
                               .n = width,
                               .k = tape_.padded_input(chunk.layer),
                               .a = chunk.of(layer.x),
                               .b = layer.input_weights,
                               .c = gates,
                               .b_transposed = true,
                               .tf32 = tape_.is_tf32()});
    return gates;
  }

  void sweep(const Queue& queue, const Chunk& chunk) const {
    const int index = chunk.layer;
    const FusedTape::Layer& layer = tape_.layers[index];
    const Work& work = work_[index];
    const bool sweeps_input = tape_.padded_input(index) <= sweeper_.max_input();
    const Matrix x = sweeps_input ? chunk.of(layer.x) : Matrix{};
    const Matrix gates = sweeps_input ? chunk.of(layer.gates) : multiply_input(queue, chunk);
    if (chunk.is_first) device_.order(queue, side_);

    const Matrix y =
        tape_.is_top(index) ? tape_.callers(pass_.y, shape_.output()) : tape_.layers[index + 1].x.at(0);
    const bool stores_previous_h = shape_.has_cell_state() && !tape_.output_is_previous_h(index);
    const auto [h_0, c_0] = work.states.before(chunk, pass_.h_0, pass_.c_0);
    const auto [h_n, c_n] = work.states.after(chunk, pass_.h_n, pass_.c_n);
    sweeper_.forward(
        queue, {tape_.sweep_of(chunk, work.packed.get(), gates), x, layer.input_weights, work.biases.get(),
                chunk.of(y), stores_previous_h ? chunk.of(layer.previous_h).data : nullptr,
                static_cast<unsigned>(layer.previous_h.stride), static_cast<unsigned>(layer.previous_h_step),
                h_0, c_0, h_n, c_n});
    if (chunk.is_first) work_beside(index, y);
  }

  void work_beside(int index, const Matrix& y) const {
    for (int later = 1; index == 0 && later < shape_.layers; ++later) pack(side_, side_, later);
    if (!pass_.training) return;
    const FusedTape::Layer& layer = tape_.layers[index];
    sweeper_.pack(side_, layer.weights, SweepPass::backward, layer.for_backward.get());
    if (!tape_.output_is_previous_h(index)) return;
    clear_rows(side_, y, -pass_.rows.batch, pass_.rows.batch);
    if (shape_.directions == 2) clear_rows(side_, y, pass_.rows.count(), pass_.rows.batch);
  }

  FusedTape& tape_;
  const RecurrentForward& pass_;
  const RecurrentShape& shape_;
  const Device& device_;
  const Sweeper& sweeper_;
  Arena& arena_;
  Queue main_;
  Queue side_;
  std::vector<Work> work_;
};

}  // namespace

void FusedTape::forward(Arena& arena) {
  joining_on_failure(plan.device, arena, [&] { ForwardPass(*this, arena).run_all(); });
}

}  // namespace trainer::internal::cuda
