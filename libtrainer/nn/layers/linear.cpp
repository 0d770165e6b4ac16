#include <cmath>

#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

LinearOperands operands_of(const Pass& pass, const Linear& layer, const Sequences& input) {
  return {rows_of(input),         layer.options().input, layer.options().output,
          pass.state().precision, input.values.data(),   layer.parameters()[0].value.data()};
}

OptionList options_of(Linear::Options& options) {
  return {{"input", &options.input}, {"output", &options.output}};
}

Flow to_onnx(const Linear& layer, Exporter& onnx, Flow flow) {
  const Value input = onnx.features(flow, layer.options().input);
  const Value product =
      onnx.graph.op("MatMul", {input, onnx.graph.op("Transpose", {onnx.parameter(layer, 0)})});
  return flow.with(onnx.graph.op("Add", {product, onnx.parameter(layer, 1)}));
}

Signal to_stream(const Linear& layer, StreamPlan& plan, const Signal& x) {
  plan.require_width(layer, x, layer.options().input);
  return plan.add_linear(layer, x, layer.options().output);
}

}  // namespace

Linear::Linear(const Options& options) : options_(options) {
  require_size("Linear's input", options.input);
  require_size("Linear's output", options.output);
  const Init init{Init::Kind::uniform, 1 / std::sqrt(static_cast<float>(options.input))};
  declare("weight", {options.output, options.input}, init);
  declare("bias", {options.output}, init);
}

Sequences Linear::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, options_.input);
  PassState& state = pass.state();
  const Tensor output = pass.tensor(input.values.shape().with(2, options_.output));
  state.run(op::Linear{operands_of(pass, *this, input), parameters()[1].value.data(), output.data()});
  return state.keep(*this, {output, input.lengths}, input);
}

Tensor Linear::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  PassState& state = pass.state();
  const auto input = state.recall<Sequences>(*this, output_gradient);
  if (!output_gradient) return {};
  Tensor gradient = wants_input_gradient ? pass.tensor(input.values.shape()) : Tensor();
  state.run(op::LinearBackward{operands_of(pass, *this, input), output_gradient.data(), gradient.data(),
                               frozen() ? nullptr : parameters()[0].gradient.data(),
                               frozen() ? nullptr : parameters()[1].gradient.data()});
  return gradient;
}

void define_linear(Registry& registry) {
  define_layer<Linear, options_of, to_onnx, to_stream>(registry, "linear");
}

}  // namespace trainer
