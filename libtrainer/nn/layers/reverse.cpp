#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

Tensor turned(const Pass& pass, const Sequences& input) {
  Tensor output = pass.tensor(input.values.shape());
  const int width = input.features();
  pass.state().copy(
      {rows_of(input), width, {input.values.data(), width}, {output.data(), width}, {}, nullptr, true});
  return output;
}

Flow to_onnx(const Reverse& /*layer*/, Exporter& onnx, Flow flow) {
  const Value x = onnx.features(flow), lengths = onnx.graph.cast(onnx.lengths(flow), onnx::int64);
  return flow.with(onnx.graph.op("ReverseSequence", {x, lengths}), flow.reversed != 0 ? -1 : 0);
}

}  // namespace

Sequences Reverse::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  const Sequences output{turned(pass, input), input.lengths};
  if (pass.state().reversed(input) != 0)
    pass.state().set_reversed(output, -1);  // the first features end at step 0 now
  return pass.state().keep(*this, output, input.lengths);
}

Tensor Reverse::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto lengths = pass.state().recall<Tensor>(*this, output_gradient);
  return wants_input_gradient && output_gradient ? turned(pass, {output_gradient, lengths}) : Tensor();
}

void define_reverse(Registry& registry) {
  define_layer<Reverse, nullptr, to_onnx, nullptr>(registry, "reverse");
}

}  // namespace trainer
