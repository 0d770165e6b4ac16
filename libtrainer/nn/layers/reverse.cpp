#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct ReverseRun : RunOf<Reverse> {
  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    Sequences y{copy_of(pass, x, {}, /*reversed=*/true), x.lengths};
    if (state.reversed(x) != 0) state.set_reversed(y, -1);  // the first features end at step 0 now
    return y;
  }

  Tensor backward(const Tensor& dy) { return copy_of(pass, {dy, input.lengths}, {}, /*reversed=*/true); }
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
