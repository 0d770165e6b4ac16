#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct RepeatRun : RunOf<Repeat> {
  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    require(x.steps() == 1, "layer ", layer.path(), " takes one value for each sequence, not ", x.steps(),
            " steps; put a FinalState or a pooling before it");
    const auto& [field, steps] = layer.options();
    const Sequences like = steps > 0 ? Sequences() : state.find(field).value;
    if (steps > 0) state.demands.maps_steps = true;
    return map(pass, {input.shape.with(0, steps > 0 ? steps : like.steps()), like.lengths}, {read_of(x)});
  }

  Tensor backward(const Tensor& dy) {
    const Sequences all{dy, output_lengths};
    return sum_steps(pass, rows_of(all), all.features(), {read_of(all)});
  }
};

OptionList repeat_options(Repeat::Options& options) {
  return {{"field", &options.field}, {"steps", &options.steps}};
}

Flow repeat_to_onnx(const Repeat& layer, Exporter& onnx, Flow flow) {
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
Signal repeat_to_stream(const Repeat& layer, StreamPlan& plan, const Signal& x) {
  if (x.ended || x.remembers || layer.options().steps > 0)
    plan.refuse(layer, "it needs the whole sequence; use Model::predict");
  return x;
}

}  // namespace

Repeat::Repeat(const Options& options) : LayerWith(options) {
  require_size("Repeat's steps", options.steps, 0);
}

void define_repeat(Registry& registry) {
  define_layer<Repeat, RepeatRun, repeat_options, repeat_to_onnx, repeat_to_stream>(registry, "repeat");
}

}  // namespace trainer
