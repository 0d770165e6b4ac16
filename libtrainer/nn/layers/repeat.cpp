#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

OptionList options_of(Repeat::Options& options) {
  return {{"field", &options.field}, {"steps", &options.steps}};
}

Flow to_onnx(const Repeat& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value x = onnx.features(flow);
  Flow like;
  Value steps = layer.options().steps > 0 ? graph.integer(layer.options().steps) : Value();
  if (steps.empty()) {
    like = onnx.read(layer.options().field);
    if (like.values.empty() && graph.has_input(like.field)) like.values = like.field;
    // A field whose values no layer has read gives only its lengths.
    steps = !like.values.empty()
                ? graph.extent(like.values, 0)
                : graph.op("Max",
                           {graph.op("ReduceMax", {onnx.ends(like)}, {{"keepdims", 0}}), graph.integer(1)});
  }
  return like.with(
      graph.op("Expand", {x, graph.concat({graph.unsqueeze(steps, {0}), graph.integers({1, 1})}, 0)}));
}

/// In a stream, a field has a value at every step already.
Signal to_stream(const Repeat& layer, StreamPlan& plan, const Signal& x) {
  if (x.ended || x.remembers || layer.options().steps > 0)
    plan.refuse(layer, "it needs the whole sequence; use Model::predict");
  return x;
}

}  // namespace

Repeat::Repeat(Options options) : options_(std::move(options)) {
  if (options_.steps != 0) require_size("Repeat's steps, unless they are 0,", options_.steps);
}

Sequences Repeat::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  require(input.steps() == 1, "layer ", path(), " takes one value for each sequence, not ", input.steps(),
          " steps; put a FinalState or a pooling before it");
  PassState& state = pass.state();
  const Sequences like = options_.steps > 0 ? Sequences() : state.find(options_.field).value;
  if (options_.steps > 0) state.demands.maps_steps = true;
  const Shape shape = input.values.shape().with(0, options_.steps > 0 ? options_.steps : like.steps());
  return state.keep(*this, map(pass, {shape, like.lengths}, {read_of(input)}), like.lengths);
}

Tensor Repeat::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const Sequences all{output_gradient, pass.state().recall<Tensor>(*this, output_gradient)};
  if (!wants_input_gradient || !output_gradient) return {};
  return sum_steps(pass, rows_of(all), all.features(), {read_of(all)});
}

void define_repeat(Registry& registry) {
  define_layer<Repeat, options_of, to_onnx, to_stream>(registry, "repeat");
}

}  // namespace trainer
