#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

Flow to_onnx(const MeanPool& /*layer*/, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value sum = graph.sum(onnx.cleared(flow), 0);
  return {
      graph.op("Div", {sum, graph.op("Max", {graph.cast(onnx.ends(flow), onnx::float32), graph.scalar(1)})})};
}

}  // namespace

Sequences MeanPool::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  const Tensor output = sum_steps(pass, rows_of(input), input.features(), {read_of(input)}, true);
  return pass.state().keep(*this, {output}, Extents(input));
}

Tensor MeanPool::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto input = pass.state().recall<Extents>(*this, output_gradient);
  return wants_input_gradient && output_gradient
             ? map(pass, input, {MeanGradient{view_of(output_gradient)}}).values
             : Tensor();
}

void define_mean_pool(Registry& registry) {
  define_layer<MeanPool, nullptr, to_onnx, nullptr>(registry, "mean_pool");
}

}  // namespace trainer
