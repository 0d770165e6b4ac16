#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

struct Kept {
  Sequences input;
  Tensor shares;  ///< [steps, batch, 1]
  Tensor output;
};

OptionList options_of(AttentionPool::Options& options) { return {{"width", &options.width}}; }

Flow to_onnx(const AttentionPool& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value x = onnx.cleared(flow, layer.options().width);
  const Value scores = graph.sum(graph.op("Mul", {x, onnx.parameter(layer, 0)}), 2);
  const Value real_scores = graph.op("Where", {onnx.is_real(flow), scores, graph.scalar(-1e30F)});
  return {graph.sum(graph.op("Mul", {x, graph.op("Softmax", {real_scores}, {{"axis", 0}})}), 0)};
}

}  // namespace

AttentionPool::AttentionPool(const Options& options) : options_(options) {
  require_size("AttentionPool's width", options.width);
  declare("query", {options.width}, {});
}

Sequences AttentionPool::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, options_.width);
  const Rows rows = rows_of(input);
  const View x = view_of(input.values);
  const Tensor shares = pass.tensor({rows.steps, rows.batch, 1});
  for_rows(pass, rows, options_.width, {ScoreRows{x, parameters()[0].value.data(), shares.data()}});
  for_rows(pass, {1, rows.batch}, rows.steps, {SoftmaxOverSteps{rows, shares.data()}});
  const Tensor output = sum_steps(pass, rows, options_.width, {Scaled{x, {view_of(shares), rows}}});
  return pass.state().keep(*this, {output}, Kept{input, shares, output});
}

Tensor AttentionPool::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto [input, shares, output] = pass.state().recall<Kept>(*this, output_gradient);
  if (!output_gradient) return {};
  const Rows rows = rows_of(input);
  const View x = view_of(input.values);
  const Tensor gradient = pass.tensor(input.values.shape()), of_scores = pass.tensor(shares.shape());
  for_rows(pass, rows, options_.width,
           {AttentionGradient{x, view_of(output), view_of(output_gradient), parameters()[0].value.data(),
                              shares.data(), view_of(gradient), of_scores.data()}});
  if (!frozen()) add_to_gradient(pass, rows, {Scaled{x, {view_of(of_scores), rows}}}, parameters()[0]);
  return wants_input_gradient ? gradient : Tensor();
}

void define_attention_pool(Registry& registry) {
  define_layer<AttentionPool, options_of, to_onnx, nullptr>(registry, "attention_pool");
}

}  // namespace trainer
