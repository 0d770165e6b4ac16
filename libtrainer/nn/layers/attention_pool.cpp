#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct AttentionPoolRun : RunOf<AttentionPool> {
  Tensor kept, shares, y;  // shares are [steps, batch, 1]

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, layer.options().width);
    const Rows rows = rows_of(x);
    kept = x.values;
    shares = pass.tensor({rows.steps, rows.batch, 1});
    for_rows(pass, rows, x.features(), {ScoreRows{view_of(kept), weights(0), shares.data()}});
    for_rows(pass, {1, rows.batch}, rows.steps, {SoftmaxOverSteps{rows, shares.data()}});
    return {y = sum_steps(pass, rows, x.features(), {Scaled{view_of(kept), {view_of(shares), rows}}})};
  }

  Tensor backward(const Tensor& dy) {
    const Rows rows = rows_of(input.shape, input.lengths);
    const View x = view_of(kept);
    Tensor dx = pass.tensor(input.shape), of_scores = pass.tensor(shares.shape());
    for_rows(pass, rows, layer.options().width,
             {AttentionGradient{x, view_of(y), view_of(dy), weights(0), shares.data(), view_of(dx),
                                of_scores.data()}});
    if (!layer.frozen())
      add_to_gradient(pass, rows, {Scaled{x, {view_of(of_scores), rows}}}, layer.parameters()[0]);
    return dx;
  }
};

OptionList attention_pool_options(AttentionPool::Options& options) { return {{"width", &options.width}}; }

Flow attention_pool_to_onnx(const AttentionPool& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value x = onnx.cleared(flow, layer.options().width);
  const Value scores = graph.sum(graph.op("Mul", {x, onnx.parameter(layer, 0)}), 2);
  const Value real_scores = graph.op("Where", {onnx.is_real(flow), scores, graph.scalar(-1e30F)});
  return {graph.sum(graph.op("Mul", {x, graph.op("Softmax", {real_scores}, {{"axis", 0}})}), 0)};
}

}  // namespace

AttentionPool::AttentionPool(const Options& options) : LayerWith(options) {
  require_size("AttentionPool's width", options.width);
  declare("query", {options.width}, {});
}

void define_attention_pool(Registry& registry) {
  define_layer<AttentionPool, AttentionPoolRun, attention_pool_options, attention_pool_to_onnx, nullptr>(
      registry, "attention_pool");
}

}  // namespace trainer
