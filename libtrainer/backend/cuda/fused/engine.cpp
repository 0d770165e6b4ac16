// A layer is one GEMM for the input of all steps and directions, then a sweep. Backward it is a sweep,
// then three GEMMs: for the input, and beside the next layer's sweep for the two weight matrices.
#include "fused/engine.hpp"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include <trainer/detail/concat.hpp>

#include "fused/packing.hpp"
#include "gemm.hpp"
#include "transfer.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::concat;

/// Every pair of kernels that can run the layer on this card.
Sweepers make_sweepers(const Card& card, const RecurrentShape& shape, Format format) {
  Sweepers sweepers;
  const auto add = [&]<InstructionSet set>() {
    (format == Format::bf16 ? add_tensor_core_sweepers<set, Format::bf16>
                            : add_tensor_core_sweepers<set, Format::fp16>)(card, shape.hidden, sweepers);
  };
  if (format == Format::fp32) {
    sweepers.push_back(make_fp32_sweeper(card, shape.cell, shape.hidden));
  } else if (card.capability < 80) {
    add_tensor_core_sweepers<InstructionSet::turing, Format::fp16>(card, shape.hidden, sweepers);
  } else {
#ifdef TRAINER_HAS_HOPPER_KERNELS
    if (card.capability == 90 && card.partition == nullptr) add.operator()<InstructionSet::hopper>();
#endif
    add.operator()<InstructionSet::ampere>();
  }
  return sweepers;
}

struct Setup {
  const Device& device;
  RecurrentShape shape;
  Format format;
  bool tf32;
  Sweepers sweepers;

  const Sweeper& sweeper_for(int batch) const {
    return **std::ranges::min_element(
        sweepers, {}, [&](const auto& sweeper) { return sweeper->cycles_per_step(batch, shape.directions); });
  }
};

class FusedPass final : public RecurrentTape {
 public:
  FusedPass(const Setup& setup, const RecurrentForward& pass)
      : setup_(setup),
        device_(setup.device),
        shape_(setup.shape),
        sweeper_(setup.sweeper_for(pass.rows.batch)),
        pass_(pass),
        layers_(shape_.layers) {}

  void forward(Arena& arena) {
    const Queue main = device_.queue(arena);
    const Queue side = device_.side_queue(arena);
    for (int index = 0; index < shape_.layers; ++index) take_weights(arena, index);
    // A graph starts its first branch first, so that is the longest.
    device_.order(main, side);
    Operand& x = layers_[0].x;
    if (reads_input()) {
      static_cast<Matrix&>(x) = callers(pass_.x, shape_.input);
    } else {
      x = Operand(arena, rows(), padded_input(0), setup_.format, Use::activations);
      run(main, {{callers(pass_.x, shape_.input), x, pass_.rows, shape_.input,
                  static_cast<int>(x.stride) - shape_.input}});
    }
    pack_input_weights(side, layers_[0].weights, layers_[0].input_weights, layers_[0].biases.get());
    device_.order(side, main);

    for (int index = 0; index < shape_.layers; ++index) {
      Layer& layer = layers_[index];
      const int width = layer.weights.width();
      layer.gates = Operand(arena, rows(), width, setup_.format, Use::activations);
      sweeper_.pack(side, layer.weights, layer.for_forward.get(), layer.for_backward.get());
      device_.gemms->run(main, {.m = rows(),
                                .n = width,
                                .k = layer.x.stride,
                                .a = layer.x,
                                .b = layer.input_weights,
                                .c = layer.gates,
                                .b_transposed = true,
                                .tf32 = setup_.tf32});
      device_.order(side, main);
      if (pass_.training) layer.memory = new_states(arena, layer);
      Matrix y = callers(pass_.y, shape_.output());
      const bool is_top = index + 1 == shape_.layers;
      if (!is_top) {
        y = layers_[index + 1].x = new_output(arena, index);
        pack_input_weights(side, layers_[index + 1].weights, layers_[index + 1].input_weights,
                           layers_[index + 1].biases.get());
      }
      void* const previous_h = pass_.training ? place_previous_h(arena, index) : nullptr;
      sweeper_.forward(main, {sweep_of(index, layer.for_forward.get()), layer.biases.get(), y, previous_h,
                              of_layer(pass_.h_0, index), of_layer(pass_.c_0, index),
                              of_layer(pass_.h_n, index), of_layer(pass_.c_n, index)});
      if (!is_top) device_.order(side, main);
      layer.for_forward = nullptr;
      if (!pass_.training) layer = {};
    }
  }

  void backward(Arena& arena, const RecurrentBackward& pass) override {
    const Queue main = device_.queue(arena);
    const Queue side = device_.side_queue(arena);
    const bool learns = !pass.gradients.empty();
    Operand dx;
    Matrix dy = callers(pass.dy, shape_.output());
    if (dy.format != Format::fp32) {  // which is what a sweep reads
      dx = Operand(arena, rows(), shape_.output(), Format::fp32, Use::activations);
      run(main, {{dy, dx, pass_.rows, shape_.output()}});
      dy = dx;
    }
    for (int index = shape_.layers - 1; index >= 0; --index) {
      Layer& layer = layers_[index];
      const int width = layer.weights.width();
      layer.bias_sums = arena.take<float>(std::size_t{1} * bias_parts() * width);
      sweeper_.backward(
          main, {sweep_of(index, layer.for_backward.get()), static_cast<const float*>(dy.data), dy.stride,
                 of_layer(pass.dh_n, index), of_layer(pass.dc_n, index), of_layer(pass.dh_0, index),
                 of_layer(pass.dc_0, index), layer.bias_sums.get()});
      // Adding up the gradients of the layer above is bound by memory, so it runs beside the next GEMM.
      Layer* const above = index + 1 < shape_.layers ? &layers_[index + 1] : nullptr;
      if (above != nullptr) {
        if (learns) device_.order(side, main);
        if (learns) add_sums(side, pass, index + 1);
        *above = {.bias_sums = above->bias_sums, .weight_sums = above->weight_sums};
      }
      dx = {};
      layer.memory = {};

      const auto [of_input, of_recurrent] = learns ? weight_gemms(arena, layer) : std::pair<Gemm, Gemm>();
      if (learns && index == 0) device_.order(main, side);
      if (index > 0 || pass.dx != nullptr) {
        const bool in_place = index == 0 && layer.x.stride == shape_.input;
        if (!in_place) dx = Operand(arena, rows(), layer.x.stride, Format::fp32, Use::activations);
        dy = in_place ? callers(pass.dx, shape_.input) : dx;
        device_.gemms->run(main, {.m = rows(),
                                  .n = layer.x.stride,
                                  .k = width,
                                  .a = layer.gates,
                                  .b = layer.input_weights,
                                  .c = dy,
                                  .tf32 = setup_.tf32});
        if (index == 0 && !in_place)
          run(main, {{dx, callers(pass.dx, shape_.input), pass_.rows, shape_.input}});
      }
      if (above != nullptr) {
        if (learns) device_.order(side, main);
        *above = {};
        if (pass.layer_done) pass.layer_done(index + 1);
      }
      if (!learns) continue;
      // The bottom layer has no sweep to hide behind, so its GEMMs share both streams.
      if (index > 0) device_.order(main, side);
      device_.gemms->run(side, of_recurrent, layer.workspaces[1].get());
      device_.gemms->run(index > 0 ? side : main, of_input, layer.workspaces[0].get());
    }
    if (learns) device_.order(side, main);
    if (learns) add_sums(main, pass, 0);
    layers_[0] = {};
    if (pass.layer_done) pass.layer_done(0);
  }

  /// An x in 16 bits serves the GEMMs as it is, if it has no padding to clear and none to add.
  bool reads_input() const override {
    return pass_.data_type != Precision::fp32 && pass_.rows.lengths == nullptr &&
           padded_input(0) == shape_.input;
  }
  bool reads_output() const override { return false; }

 private:
  struct Layer {
    LayerWeights<const void> weights;
    Operand input_weights;
    Buffer<float4> biases;
    std::shared_ptr<void> for_forward;
    std::shared_ptr<void> for_backward;
    Operand x;
    Operand gates;
    Operand memory;
    Operand previous_h;            // of the forward direction
    std::int64_t previous_h_step;  // from there to the reverse direction's
    // The side stream uses these until the layer is dropped.
    Buffer<float> bias_sums;
    std::array<Operand, 2> weight_sums;
    std::array<std::shared_ptr<void>, 2> workspaces;
  };

  std::int64_t rows() const { return pass_.rows.count(); }
  int bias_parts() const { return sweeper_.bias_parts(pass_.rows.batch); }
  /// Rows of whole 16-byte groups get the fast GEMMs.
  int whole_groups(int columns) const { return round_up(columns, 16 / size_of(setup_.format)); }
  int padded_input(int index) const { return whole_groups(shape_.input_of(index)); }

  Matrix callers(const void* data, int width) const { return Matrix::of(data, width, pass_.data_type); }

  template <class T>
  T* of_layer(T* state, int index) const {
    return state != nullptr ? state + std::int64_t{index} * pass_.rows.batch * shape_.output() : nullptr;
  }

  template <class T>
  LayerWeights<T> weights_of(std::span<const CellWeights<T>> cells, int index) const {
    const int first = index * shape_.directions;
    return {shape_.cell,
            shape_.input_of(index),
            shape_.hidden,
            sweeper_.padded(),
            sweeper_.interleaves(),
            format_of(pass_.weight_type),
            shape_.directions,
            {cells[first], cells[first + shape_.directions - 1]}};
  }

  void take_weights(Arena& arena, int index) {
    Layer& layer = layers_[index];
    layer.weights = weights_of(pass_.weights, index);
    layer.input_weights = Operand(arena, layer.weights.width(), padded_input(index), setup_.format);
    layer.biases = arena.take<float4>(layer.weights.width() / slots);
    const std::size_t bytes = shape_.directions * sweeper_.packed_bytes();
    if (pass_.training) layer.for_backward = arena.take_bytes(bytes, Use::workspace);
    layer.for_forward = arena.take_bytes(bytes, Use::workspace);
  }

  Operand new_states(Arena& arena, const Layer& layer) const {
    return {arena, rows(), layer.weights.width() / slots, setup_.format, Use::activations};
  }

  /// Whether the h before each step is the layer's own output, one step earlier in its direction.
  bool output_is_previous_h(int index) const {
    return pass_.training && index + 1 < shape_.layers && shape_.has_cell_state() &&
           pass_.dropout.rate == 0 && pass_.h_0 == nullptr && pass_.resets == nullptr &&
           whole_groups(shape_.hidden) == shape_.hidden;
  }

  /// Of a layer below the top. One that serves as the previous h has a step of zeros at each end.
  Operand new_output(Arena& arena, int index) const {
    const std::int64_t margin = output_is_previous_h(index) ? pass_.rows.batch : 0;
    Operand y(arena, rows() + 2 * margin, padded_input(index + 1), setup_.format, Use::activations);
    const auto clear = [&](const Queue& queue, std::int64_t first, std::int64_t count) {
      queue_zeros(queue, y.at(first).data, count * y.stride * size_of(y.format));
    };
    if (y.stride != shape_.output()) clear(device_.queue(arena), 0, rows());
    if (margin > 0) {
      device_.order(device_.queue(arena), device_.side_queue(arena));  // the memory may have just been in use
      clear(device_.side_queue(arena), 0, margin);
      if (shape_.directions == 2) clear(device_.side_queue(arena), margin + rows(), margin);
    }
    y.data = y.at(margin).data;
    return y;
  }

  /// The recurrent weights' gradient needs the h before each step. Returns where the sweep must store it, or
  /// null if another array holds it anyway.
  void* place_previous_h(Arena& arena, int index) {
    Layer& layer = layers_[index];
    if (output_is_previous_h(index)) {
      layer.previous_h = layers_[index + 1].x;
      layer.previous_h.data = layer.previous_h.at(-pass_.rows.batch).data;
      layer.previous_h_step = 2 * layer.previous_h.stride * pass_.rows.batch + shape_.hidden;
      return nullptr;
    }
    layer.previous_h = shape_.has_cell_state() ? new_states(arena, layer) : layer.memory;
    layer.previous_h_step = layer.weights.padded;
    return shape_.has_cell_state() ? layer.previous_h.data : nullptr;
  }

  Sweep sweep_of(int index, const void* packed) const {
    const Layer& layer = layers_[index];
    return {pass_.rows,
            pass_.resets,
            layer.weights,
            packed,
            layer.gates.data,
            layer.memory.data,
            index + 1 < shape_.layers ? pass_.dropout.at(index) : DropoutMask{}};
  }

  /// The GEMMs for the input weights and the recurrent ones, with their memory taken.
  std::pair<Gemm, Gemm> weight_gemms(Arena& arena, Layer& layer) const {
    const std::int64_t padded = layer.weights.padded;
    const int width = layer.weights.width();
    layer.weight_sums = {Operand(arena, width, layer.x.stride, Format::fp32),
                         Operand(arena, width, padded, Format::fp32)};
    const Gemm of_input{.m = width,
                        .n = layer.x.stride,
                        .k = rows(),
                        .a = layer.gates,
                        .b = layer.x,
                        .c = layer.weight_sums[0],
                        .a_transposed = true,
                        .tf32 = setup_.tf32};
    const Gemm of_recurrent{.m = padded * slots,
                            .n = whole_groups(shape_.hidden),
                            .k = rows(),
                            .a = layer.gates,
                            .b = layer.previous_h,
                            .c = layer.weight_sums[1],
                            .a_transposed = true,
                            .tf32 = setup_.tf32,
                            .count = shape_.directions,
                            .a_step = padded * slots,
                            .b_step = layer.previous_h_step,
                            .c_step = padded * slots * padded};
    layer.workspaces = {arena.take_bytes(GemmRunner::workspace_bytes(of_input), Use::workspace),
                        arena.take_bytes(GemmRunner::workspace_bytes(of_recurrent), Use::workspace)};
    return {of_input, of_recurrent};
  }

  void add_sums(const Queue& queue, const RecurrentBackward& pass, int index) const {
    const Layer& layer = layers_[index];
    add_gradients(queue, weights_of(pass.gradients, index), layer.weight_sums[0], layer.weight_sums[1],
                  layer.bias_sums.get(), bias_parts());
  }

  const Setup& setup_;
  const Device& device_;
  const RecurrentShape& shape_;
  const Sweeper& sweeper_;
  RecurrentForward pass_;
  std::vector<Layer> layers_;
};

}  // namespace

struct FusedEngine::State : Setup {};

FusedEngine::FusedEngine(const Device& device, const RecurrentShape& shape, Precision precision)
    : state_(new State{{device, shape, format_of(precision), precision == Precision::tf32,
                        make_sweepers(device, shape, format_of(precision))}}) {}

FusedEngine::~FusedEngine() = default;

std::string FusedEngine::refusal(const Card& card, const RecurrentShape& shape, Precision precision) {
  const Format format = format_of(precision);
  if (shape.projection > 0) return "it has no projection";
  const int widest = format == Format::fp32 ? widest_fp32_sweep : widest_tensor_core_sweep;
  if (shape.hidden > widest) {
    return concat("it takes hidden sizes up to ", widest, format == Format::fp32 ? " in fp32 and tf32" : "",
                  ", not ", shape.hidden);
  }
  if (make_sweepers(card, shape, format).empty()) {
    return concat("the ", card.multiprocessors, " multiprocessors of this GPU can't hold the weights of ",
                  shape.hidden, " units at once");
  }
  return {};
}

// The kernels index a layer's states and output in 32 bits.
int FusedEngine::max_batch(int steps) const {
  std::int64_t padded = 0;
  for (const auto& sweeper : state_->sweepers) padded = std::max<std::int64_t>(padded, sweeper->padded());
  return static_cast<int>(std::numeric_limits<unsigned>::max() / (padded * state_->shape.directions * steps));
}

bool FusedEngine::takes(Precision type) const {
  return type == Precision::fp32 || format_of(type) == state_->format;
}

double FusedEngine::cycles_per_step(int batch) const {
  return state_->sweeper_for(batch).cycles_per_step(batch, state_->shape.directions);
}

std::unique_ptr<RecurrentTape> FusedEngine::forward(Arena& arena, const RecurrentForward& pass) {
  auto tape = std::make_unique<FusedPass>(*state_, pass);
  tape->forward(arena);
  return pass.training ? std::move(tape) : nullptr;
}

}  // namespace trainer::internal::cuda
