// The backward pass of the fused engine. A sweep leaves multiprocessors idle, so the side stream works out
// the weights' gradients of the layers above it:
//
//   main   | sweep 3 | dy | sweep 2        | dy | sweep 1               | dy | ...
//   side                  | GEMMs of 3 ........ | add 3, GEMMs of 2 ........ |
//
// The sweeps wait for the side stream only so that the memory of the layers above can go.
#include <array>
#include <vector>

#include "fork.hpp"
#include "fused/packing.hpp"
#include "fused/tape.hpp"
#include "gemm.hpp"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

class BackwardPass {
 public:
  BackwardPass(FusedTape& tape, Arena& arena, const RecurrentBackward& pass)
      : tape_(tape),
        pass_(pass),
        rows_(tape.pass.rows),
        shape_(tape.plan.shape),
        device_(tape.plan.device),
        sweeper_(tape.plan.sweeper),
        learns_(!pass.gradients.empty()),
        arena_(arena),
        of_side_(arena),
        main_(device_.queue(arena)),
        side_(device_.side_queue(of_side_)),
        work_(shape_.layers) {}

  void run_all() {
    take_top_gradient();
    for (const std::vector<Chunk>& stage : tape_.stages(SweepPass::backward)) run_stage(stage);

    // The bottom layer has no sweep to hide behind, so its GEMMs run side by side.
    Fork lanes(device_, arena_, learns_ ? 2 : 1);
    if (pass_.dx != nullptr) give_input_gradient(lanes[0]);
    catch_up(lanes);
    if (learns_) {
      multiply_for_weights(lanes[1], 0);
      add_to_weights(lanes[1], 0);
      if (shape_.layers > 1) device_.order(side_, main_);
    }
    lanes.join();
    tape_.layers[0] = {};
    finish_down_to(0);
  }

 private:
  /// What a layer needs in this pass alone.
  struct Work {
    ChunkStates states;
    Buffer<float> bias_sums;
    std::array<Operand, 2> products;
    WeightSums sums;  ///< Points into those.
  };

  int bias_parts() const { return sweeper_.bias_parts(rows_.batch); }

  /// A sweep fetches at least 4 bytes at a time, so 16 bits serve only where its threads' units are aligned.
  void take_top_gradient() {
    const Matrix given = tape_.callers(pass_.dy, shape_.output());
    top_gradient_ = Operand(given);
    if (given.format == Format::fp32 || shape_.hidden % 4 == 0) return;
    top_gradient_ = Operand(arena_, rows_.count(), given.stride, Format::fp32, Use::activations);
    run(main_, {{given, top_gradient_, rows_, shape_.output()}});
  }

  void run_stage(const std::vector<Chunk>& stage) {
    const Chunk& newest = stage.back();
    if (newest.is_last) {
      const std::size_t width = tape_.layers[newest.layer].weights.width();
      work_[newest.layer] = {ChunkStates(arena_, shape_, newest),
                             arena_.take<float>(width * tape_.plan.backward.chunks * bias_parts())};
    }
    Fork lanes(device_, arena_, newest.beside);
    std::array<Matrix, max_lanes> dy;
    for (int lane = 0; lane < newest.beside; ++lane) dy[lane] = output_gradient(lanes[lane], stage[lane]);
    // Waiting at the start of each layer would stall a wavefront.
    if (newest.is_last && (shape_.layers - 1 - newest.layer) % tape_.plan.backward.lanes == 0)
      catch_up(lanes);
    while (multiplied_ > stage[0].layer + 1) {
      --multiplied_;
      if (!learns_) continue;
      device_.order(main_, side_);
      multiply_for_weights(side_, multiplied_);
    }
    for (int lane = 0; lane < newest.beside; ++lane) sweep(lanes[lane], stage[lane], dy[lane]);
    lanes.join();
    if (!stage[0].is_first) return;
    FusedTape::Layer& swept = tape_.layers[stage[0].layer];
    swept.for_backward = nullptr;
    swept.memory = top_gradient_ = {};
  }

  /// Waits for the side stream, and drops what it has finished with. Adding up is bound by memory, so that is
  /// left for it to do beside the next sweep.
  void catch_up(Fork& lanes) {
    if (learns_ && done_ > multiplied_) lanes.wait_for(side_);
    of_side_.release();
    finish_down_to(added_);
    while (added_ > multiplied_) {
      tape_.layers[--added_] = {};
      if (learns_) add_to_weights(side_, added_);
    }
  }

  void finish_down_to(int layer) {
    while (done_ > layer) {
      work_[--done_] = {};
      if (pass_.layer_done) pass_.layer_done(done_);
    }
  }

  /// The gradient of a layer's input for these rows of its gates, in as many columns as `dx` has.
  void multiply_back(const Queue& queue, int layer, const Matrix& gates, std::int64_t rows,
                     const Matrix& dx) const {
    device_.gemms->run(queue, {.m = rows,
                               .n = dx.stride,
                               .k = gates.stride,
                               .a = gates,
                               .b = tape_.layers[layer].input_weights,
                               .c = dx,
                               .tf32 = tape_.is_tf32()});
  }

  /// It lasts as long as the queue holds its temporaries.
  Matrix output_gradient(const Queue& queue, const Chunk& chunk) const {
    if (tape_.is_top(chunk.layer)) return chunk.of(top_gradient_);
    const int above = chunk.layer + 1;
    const Operand dy(queue.arena, chunk.rows.count(), tape_.padded_input(above), Format::fp32,
                     Use::activations);
    multiply_back(queue, above, chunk.of(tape_.layers[above].gates), chunk.rows.count(), dy);
    return dy.at(0);
  }

  void give_input_gradient(const Queue& queue) const {
    const Matrix dx = tape_.callers(pass_.dx, shape_.input);
    const Matrix& gates = tape_.layers[0].gates;
    if (shape_.input == tape_.padded_input(0)) return multiply_back(queue, 0, gates, rows_.count(), dx);
    const Operand padded(queue.arena, rows_.count(), tape_.padded_input(0), Format::fp32, Use::activations);
    multiply_back(queue, 0, gates, rows_.count(), padded);
    run(queue, {{padded, dx, rows_, shape_.input}});
  }

  void sweep(const Queue& queue, const Chunk& chunk, const Matrix& dy) const {
    const FusedTape::Layer& layer = tape_.layers[chunk.layer];
    const Work& work = work_[chunk.layer];
    const auto [dh_n, dc_n] = work.states.after(chunk, pass_.dh_n, pass_.dc_n);
    const auto [dh_0, dc_0] = work.states.before(chunk, pass_.dh_0, pass_.dc_0);
    sweeper_.backward(
        queue,
        {tape_.sweep_of(chunk, layer.for_backward.get(), chunk.of(layer.gates)), dy, dh_n, dc_n, dh_0, dc_0,
         work.bias_sums.get() + std::int64_t{chunk.number} * bias_parts() * layer.weights.width()});
  }

  /// The sums over all rows of the gates' gradients times `columns` of the operand. With two `directions`,
  /// the reverse one has its own operand, `step` on.
  Operand sum_over_rows(const Queue& queue, const Matrix& gates, const Matrix& operand, int columns,
                        int directions = 1, std::int64_t step = 0) const {
    const std::int64_t each = gates.stride / directions;
    Operand sums(queue.arena, gates.stride, columns, Format::fp32);
    device_.gemms->run(queue, {.m = each,
                               .n = columns,
                               .k = rows_.count(),
                               .a = gates,
                               .b = operand,
                               .c = sums,
                               .a_transposed = true,
                               .tf32 = tape_.is_tf32(),
                               .count = directions,
                               .a_step = each,
                               .b_step = step,
                               .c_step = each * columns});
    return sums;
  }

  void multiply_for_weights(const Queue& queue, int index) {
    const FusedTape::Layer& layer = tape_.layers[index];
    const int padded = layer.weights.padded;
    const int input = tape_.padded_input(index);
    auto& [first, second] = work_[index].products;
    WeightSums& sums = work_[index].sums;
    sums = {.biases = work_[index].bias_sums.get(), .bias_parts = tape_.plan.backward.chunks * bias_parts()};
    if (index == 0 && tape_.joins_operands()) {
      first = sum_over_rows(queue, layer.gates, layer.previous_h, padded + input, shape_.directions, padded);
      sums.recurrent = {first.at(0), first.at(0, input)};
      sums.input = {first.at(0, padded), first.at(0)};
    } else {
      first = sum_over_rows(queue, layer.gates, layer.previous_h, tape_.whole_groups(shape_.hidden),
                            shape_.directions, layer.previous_h_step);
      second = sum_over_rows(queue, layer.gates, layer.x, input);
      sums.recurrent.fill(first);
      sums.input.fill(second);
    }
  }

  void add_to_weights(const Queue& queue, int layer) const {
    add_gradients(queue, tape_.weights_of(pass_.gradients, layer), work_[layer].sums);
  }

  FusedTape& tape_;
  const RecurrentBackward& pass_;
  const Rows& rows_;
  const RecurrentShape& shape_;
  const Device& device_;
  const Sweeper& sweeper_;
  bool learns_;
  Arena& arena_;
  HoldingArena of_side_;
  Queue main_;
  Queue side_;
  std::vector<Work> work_;
  Operand top_gradient_;
  // From these layers up, the weights' GEMMs have been queued, their sums have been queued to be added, and
  // all is done.
  int multiplied_ = shape_.layers;
  int added_ = shape_.layers;
  int done_ = shape_.layers;
};

}  // namespace

void FusedTape::backward(Arena& arena, const RecurrentBackward& gradients) {
  joining_on_failure(plan.device, arena, [&] { BackwardPass(*this, arena, gradients).run_all(); });
}

}  // namespace trainer::internal::cuda
