#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct OutputRun : RunOf<Output> {
  int link = -1;

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    link = state.publish(layer, layer.options().field, x);
    return x;
  }

  Tensor backward(const Tensor& dy) {
    if (wants_dx) state.add_gradient(link, dy);
    return state.take_gradient(link);
  }
};

OptionList output_options(Output::Options& options) { return {{"field", &options.field}}; }

Flow output_to_onnx(const Output& layer, Exporter& onnx, Flow flow) {
  onnx.features(flow);
  return onnx.outputs[layer.options().field] = flow;
}

Signal output_to_stream(const Output& layer, StreamPlan& plan, const Signal& x) {
  plan.outputs.insert(layer.options().field);
  return plan.named[layer.options().field] = x;
}

}  // namespace

Output::Output(const Options& options) : LayerWith(options) {
  require_output_name("an Output", options.field);
}

void define_output(Registry& registry) {
  define_layer<Output, OutputRun, output_options, output_to_onnx, output_to_stream>(registry, "output");
}

}  // namespace trainer
