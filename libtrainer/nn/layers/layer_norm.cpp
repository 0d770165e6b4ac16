#include <algorithm>
#include <bit>
#include <cmath>

#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct LayerNormRun : RunOf<LayerNorm> {
  Tensor kept, moments;

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, layer.options().width);
    kept = x.values;
    Sequences y{pass.tensor(input.shape), x.lengths};
    if (pass.training()) moments = pass.tensor(input.shape.with(2, 2));
    for_rows(pass, rows_of(x), x.features(),
             {Normalise{view_of(kept), weights(0), weights(1), layer.options().epsilon, view_of(y.values),
                        moments.data()}});
    state.set_reversed(y, state.reversed(x));
    return y;
  }

  Tensor backward(const Tensor& dy) {
    const Rows rows = rows_of(input.shape, input.lengths);
    const View x = view_of(kept);
    if (!layer.frozen()) {
      add_to_gradient(pass, rows, {NormalisedProduct{x, view_of(dy), moments.data()}}, layer.parameters()[0]);
      add_to_gradient(pass, rows, {Read{view_of(dy), rows}}, layer.parameters()[1]);
    }
    if (!wants_dx) return {};
    Tensor dx = pass.tensor(input.shape);
    for_rows(pass, rows, layer.options().width,
             {NormaliseGradient{x, view_of(dy), weights(0), moments.data(), view_of(dx)}});
    return dx;
  }
};

OptionList layer_norm_options(LayerNorm::Options& options) {
  return {{"width", &options.width}, {"epsilon", &options.epsilon}};
}

Flow layer_norm_to_onnx(const LayerNorm& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const auto mean = [&](const Value& of) {
    return graph.op("ReduceMean", {of}, {{"axes", onnx::Integers{2}}});
  };
  const Value x = onnx.features(flow, layer.options().width);
  const Value centred = graph.op("Sub", {x, mean(x)});
  const Value variance = mean(graph.op("Mul", {centred, centred}));
  const Value deviation =
      graph.op("Sqrt", {graph.op("Add", {variance, graph.scalar(layer.options().epsilon)})});
  const Value scaled = graph.op("Mul", {graph.op("Div", {centred, deviation}), onnx.parameter(layer, 0)});
  return flow.with(graph.op("Add", {scaled, onnx.parameter(layer, 1)}), flow.reversed);
}

Signal layer_norm_to_stream(const LayerNorm& layer, StreamPlan& plan, const Signal& x) {
  plan.require_width(layer, x, layer.options().width);
  const std::int64_t weight = plan.add_weights(2LL * x.width), bias = weight + x.width;
  std::copy_n(plan.parameter(layer, 0).data(), x.width, &plan.weights[weight]);
  std::copy_n(plan.parameter(layer, 1).data(), x.width, &plan.weights[bias]);
  const float epsilon = layer.options().epsilon;
  const Signal y = plan.new_signal(x.width, x);
  plan.add_stage(layer, x, {x.width, std::bit_cast<int>(epsilon)}, [=](const StreamStep& step) {
    const Normalise normalise{{step[x].data, 0, step[x].stride},
                              step.weights + weight,
                              step.weights + bias,
                              epsilon,
                              {step[y].data, 0, step[y].stride},
                              nullptr};
    for (int stream = 0; stream < step.streams; ++stream) normalise(Alone(), {stream, 0, stream, 1}, x.width);
  });
  return y;
}

}  // namespace

LayerNorm::LayerNorm(const Options& options) : LayerWith(options) {
  require_size("LayerNorm's width", options.width);
  require(options.epsilon > 0 && std::isfinite(options.epsilon), "LayerNorm's epsilon must be positive, not ",
          options.epsilon);
  declare("weight", {options.width}, {Init::Kind::constant, 1});
  declare("bias", {options.width}, {});
}

void define_layer_norm(Registry& registry) {
  define_layer<LayerNorm, LayerNormRun, layer_norm_options, layer_norm_to_onnx, layer_norm_to_stream>(
      registry, "layer_norm");
}

}  // namespace trainer
