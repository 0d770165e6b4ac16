#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

OptionList options_of(Output::Options& options) { return {{"field", &options.field}}; }

Flow to_onnx(const Output& layer, Exporter& onnx, Flow flow) {
  onnx.features(flow);
  return onnx.outputs[layer.options().field] = flow;
}

Signal to_stream(const Output& layer, StreamPlan& plan, const Signal& x) {
  plan.outputs.insert(layer.options().field);
  return plan.named[layer.options().field] = x;
}

}  // namespace

Output::Output(Options options) : options_(std::move(options)) {
  require_output_name("an Output", options_.field);
}

Sequences Output::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  return pass.state().keep(*this, input, pass.state().publish(*this, options_.field, input));
}

Tensor Output::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  PassState& state = pass.state();
  const int link = state.recall<int>(*this, output_gradient);
  if (wants_input_gradient) state.add_gradient(link, output_gradient);
  const Tensor sum = state.take_gradient(link);
  return wants_input_gradient ? sum : Tensor();
}

void define_output(Registry& registry) {
  define_layer<Output, options_of, to_onnx, to_stream>(registry, "output");
}

}  // namespace trainer
