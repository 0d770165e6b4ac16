#include <algorithm>
#include <bit>
#include <cmath>

#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

struct Kept {
  Sequences input;
  Tensor moments;
};

OptionList options_of(LayerNorm::Options& options) {
  return {{"width", &options.width}, {"epsilon", &options.epsilon}};
}

Flow to_onnx(const LayerNorm& layer, Exporter& onnx, Flow flow) {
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

Signal to_stream(const LayerNorm& layer, StreamPlan& plan, const Signal& x) {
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

LayerNorm::LayerNorm(const Options& options) : options_(options) {
  require_size("LayerNorm's width", options.width);
  require(options.epsilon > 0 && std::isfinite(options.epsilon), "LayerNorm's epsilon must be positive, not ",
          options.epsilon);
  declare("weight", {options.width}, {Init::Kind::constant, 1});
  declare("bias", {options.width}, {});
}

Sequences LayerNorm::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, options_.width);
  const Sequences output{pass.tensor(input.values.shape()), input.lengths};
  const Tensor moments = pass.training() ? pass.tensor(input.values.shape().with(2, 2)) : Tensor();
  for_rows(pass, rows_of(input), options_.width,
           {Normalise{view_of(input.values), parameters()[0].value.data(), parameters()[1].value.data(),
                      options_.epsilon, view_of(output.values), moments.data()}});
  pass.state().set_reversed(output, pass.state().reversed(input));
  return pass.state().keep(*this, output, Kept{input, moments});
}

Tensor LayerNorm::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto [input, moments] = pass.state().recall<Kept>(*this, output_gradient);
  if (!output_gradient) return {};
  const Rows rows = rows_of(input);
  const View x = view_of(input.values), dy = view_of(output_gradient);
  if (!frozen()) {
    add_to_gradient(pass, rows, {NormalisedProduct{x, dy, moments.data()}}, parameters()[0]);
    add_to_gradient(pass, rows, {Read{dy, rows}}, parameters()[1]);
  }
  if (!wants_input_gradient) return {};
  Tensor gradient = pass.tensor(input.values.shape());
  for_rows(pass, rows, options_.width,
           {NormaliseGradient{x, dy, parameters()[0].value.data(), moments.data(), view_of(gradient)}});
  return gradient;
}

void define_layer_norm(Registry& registry) {
  define_layer<LayerNorm, options_of, to_onnx, to_stream>(registry, "layer_norm");
}

}  // namespace trainer
