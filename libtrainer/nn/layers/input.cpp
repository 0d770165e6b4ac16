#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

OptionList options_of(Input::Options& options) { return {{"field", &options.field}}; }

Flow to_onnx(const Input& layer, Exporter& onnx, const Flow& /*flow*/) {
  return onnx.read(layer.options().field);
}

}  // namespace

Sequences Input::forward(Pass& pass, const Sequences& /*input*/) { return pass.batch()[options_.field]; }

Tensor Input::backward(Pass& /*pass*/, const Tensor& /*output_gradient*/, bool /*wants_input_gradient*/) {
  return {};
}

void define_input(Registry& registry) {
  define_layer<Input, options_of, to_onnx, nullptr>(registry, "input");
}

}  // namespace trainer
