#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct MeanPoolRun : RunOf<MeanPool> {
  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    return {sum_steps(pass, rows_of(x), x.features(), {read_of(x)}, true)};
  }

  Tensor backward(const Tensor& dy) { return map(pass, input, {MeanGradient{view_of(dy)}}).values; }
};

Flow mean_pool_to_onnx(const MeanPool& /*layer*/, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value sum = graph.sum(onnx.cleared(flow), 0);
  return {
      graph.op("Div", {sum, graph.op("Max", {graph.cast(onnx.ends(flow), onnx::float32), graph.scalar(1)})})};
}

}  // namespace

void define_mean_pool(Registry& registry) {
  define_layer<MeanPool, MeanPoolRun, nullptr, mean_pool_to_onnx, nullptr>(registry, "mean_pool");
}

}  // namespace trainer
