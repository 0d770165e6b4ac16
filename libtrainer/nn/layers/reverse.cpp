#include "internal/layer_support.hpp"

namespace trainer {
namespace {

Tensor turned(const Pass& pass, const Sequences& input) {
  Tensor output = pass.tensor(input.values.shape());
  const int width = input.features();
  pass.state().copy(
      {rows_of(input), width, {input.values.data(), width}, {output.data(), width}, {}, nullptr, true});
  return output;
}

struct ReverseRun : RunOf<Reverse> {
  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    Sequences y{turned(pass, x), x.lengths};
    if (state.reversed(x) != 0) state.set_reversed(y, -1);  // the first features end at step 0 now
    return y;
  }

  Tensor backward(const Tensor& dy) { return turned(pass, {dy, input.lengths}); }
};

Flow reverse_to_onnx(const Reverse& /*layer*/, Exporter& onnx, Flow flow) {
  const Value x = onnx.features(flow), lengths = onnx.graph.cast(onnx.lengths(flow), onnx::int64);
  return flow.with(onnx.graph.op("ReverseSequence", {x, lengths}), flow.reversed != 0 ? -1 : 0);
}

}  // namespace

void define_reverse(Registry& registry) {
  define_layer<Reverse, ReverseRun, nullptr, reverse_to_onnx, nullptr>(registry, "reverse");
}

}  // namespace trainer
