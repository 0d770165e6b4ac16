#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct InputRun : RunOf<Input> {
  int link = -1;

  Sequences forward(const Sequences& /*x*/) {
    const PassState::Found found = state.read(layer, layer.options().field);
    link = found.link;
    return found.value;
  }

  Tensor backward(const Tensor& dy) {
    state.add_gradient(link, dy);
    return {};
  }
};

OptionList input_options(Input::Options& options) { return {{"field", &options.field}}; }

Flow input_to_onnx(const Input& layer, Exporter& onnx, const Flow& /*flow*/) {
  return onnx.read(layer.options().field);
}

Signal input_to_stream(const Input& layer, StreamPlan& plan, const Signal& /*x*/) {
  return plan.read(layer, layer.options().field);
}

}  // namespace

void define_input(Registry& registry) {
  define_layer<Input, InputRun, input_options, input_to_onnx, input_to_stream>(registry, "input");
}

}  // namespace trainer
