#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

OptionList options_of(Input::Options& options) { return {{"field", &options.field}}; }

Flow to_onnx(const Input& layer, Exporter& onnx, const Flow& /*flow*/) {
  return onnx.read(layer.options().field);
}

Signal to_stream(const Input& layer, StreamPlan& plan, const Signal& /*x*/) {
  return plan.read(layer, layer.options().field);
}

}  // namespace

Sequences Input::forward(Pass& pass, const Sequences& /*input*/) {
  const auto [value, link] = pass.state().read(*this, options_.field);
  return pass.state().keep(*this, value, link);
}

Tensor Input::backward(Pass& pass, const Tensor& output_gradient, bool /*wants_input_gradient*/) {
  PassState& state = pass.state();
  if (state.is_linked(*this)) {
    state.add_gradient(state.recall<int>(*this, output_gradient), output_gradient);
  } else {
    state.forget(*this);
  }
  return {};
}

void define_input(Registry& registry) {
  define_layer<Input, options_of, to_onnx, to_stream>(registry, "input");
}

}  // namespace trainer
