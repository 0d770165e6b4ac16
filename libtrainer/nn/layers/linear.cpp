#include <cmath>

#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct LinearRun : RunOf<Linear> {
  Sequences kept;

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, kept = x, layer.options().input);
    const Tensor y = pass.tensor(input.shape.with(2, layer.options().output));
    state.run(op::Linear{linear_operands(pass, layer, x), weights(1), y.data()});
    return {y, x.lengths};
  }

  Tensor backward(const Tensor& dy) {
    Tensor dx = wants_dx ? pass.tensor(input.shape) : Tensor();
    state.run(op::LinearBackward{linear_operands(pass, layer, kept), dy.data(), dx.data(), gradient(0),
                                 gradient(1)});
    return dx;
  }
};

OptionList linear_options(Linear::Options& options) {
  return {{"input", &options.input}, {"output", &options.output}};
}

Flow linear_to_onnx(const Linear& layer, Exporter& onnx, Flow flow) {
  const Value input = onnx.features(flow, layer.options().input);
  const Value product =
      onnx.graph.op("MatMul", {input, onnx.graph.op("Transpose", {onnx.parameter(layer, 0)})});
  return flow.with(onnx.graph.op("Add", {product, onnx.parameter(layer, 1)}));
}

Signal linear_to_stream(const Linear& layer, StreamPlan& plan, const Signal& x) {
  plan.require_width(layer, x, layer.options().input);
  return plan.add_linear(layer, x, layer.options().output);
}

}  // namespace

Linear::Linear(const Options& options) : LayerWith(options) {
  require_size("Linear's input", options.input);
  require_size("Linear's output", options.output);
  const Init init{Init::Kind::uniform, 1 / std::sqrt(static_cast<float>(options.input))};
  declare("weight", {options.output, options.input}, init);
  declare("bias", {options.output}, init);
}

void define_linear(Registry& registry) {
  define_layer<Linear, LinearRun, linear_options, linear_to_onnx, linear_to_stream>(registry, "linear");
}

}  // namespace trainer
