#include "internal/layer_support.hpp"

namespace trainer {
namespace {

Sequences add_result(Pass& pass, const Layer& source, const Sequences& sum, const Sequences& result) {
  require_shape(pass, source.path(), "output", result.values, sum.values.shape());
  const Sequences output = add(pass, sum, result);
  pass.state().set_reversed(output,
                            reversed_in_sum(pass.state().reversed(sum), pass.state().reversed(result)));
  return output;
}

Flow add_result(Exporter& onnx, Flow sum, Flow result) {
  const Value left = onnx.features(sum);
  Flow output = sum.with(onnx.graph.op("Add", {left, onnx.cleared(result)}),
                         reversed_in_sum(sum.reversed, result.reversed));
  output.forwards = sum.reversed != 0 ? sum.forwards : result.forwards;
  return output;
}

struct SumRun : RunOf<Sum> {
  Sequences forward(const Sequences& x) {
    const std::vector<Sequences> parts = forward_branches(pass, layer, x);
    Sequences sum = parts[0];
    for (std::size_t i = 1; i < parts.size(); ++i)
      sum = add_result(pass, *layer.children()[i], sum, parts[i]);
    return sum;
  }

  Tensor backward(const Tensor& dy) {
    const Tensor each = cleared(pass, {dy, output_lengths});  // a branch may have real steps in the padding
    return backward_branches(pass, layer, input.lengths, wants_dx, [&](std::size_t) { return Tensor(each); });
  }
};

Flow sum_to_onnx(const Sum& layer, Exporter& onnx, const Flow& flow) {
  if (layer.children().empty()) onnx.refuse(layer, "has no branches");
  Flow sum = onnx.add(*layer.children()[0], flow);
  for (std::size_t i = 1; i < layer.children().size(); ++i)
    sum = add_result(onnx, sum, onnx.add(*layer.children()[i], flow));
  return sum;
}

Signal sum_to_stream(const Sum& layer, StreamPlan& plan, const Signal& x) {
  const std::vector<Signal> parts = plan.side_by_side(layer, x);
  Signal sum = parts[0];
  for (std::size_t i = 1; i < parts.size(); ++i) sum = plan.add_sum(layer, sum, parts[i]);
  return sum;
}

Flow residual_to_onnx(const Residual& layer, Exporter& onnx, const Flow& flow) {
  return add_result(onnx, flow, onnx.in_turn(layer, flow));
}

Signal residual_to_stream(const Residual& layer, StreamPlan& plan, const Signal& x) {
  const Signal result = plan.in_turn(layer, x);
  if (result.ended != x.ended) plan.refuse(layer, "it ends in a FinalState");
  return plan.add_sum(layer, x, result);
}

}  // namespace

Sequential& Sum::branch() { return static_cast<Sequential&>(adopt(std::make_unique<Sequential>())); }

Sequences Residual::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  const Sequences result = forward_in_turn(pass, *this, input);
  return pass.state().keep(*this, add_result(pass, *this, input, result), input.lengths);
}

Tensor Residual::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto lengths = pass.state().recall<Tensor>(*this, output_gradient);
  const Tensor gradient = cleared(pass, {output_gradient, lengths});
  const Tensor inner = backward_in_turn(pass, *this, gradient, wants_input_gradient);
  return wants_input_gradient ? internal::add(pass, {gradient, lengths}, {inner, lengths}).values : Tensor();
}

void define_sum(Registry& registry) {
  define_layer<Sum, SumRun, nullptr, sum_to_onnx, sum_to_stream>(registry, "sum");
  define_layer<Residual, void, nullptr, residual_to_onnx, residual_to_stream>(registry, "residual");
}

}  // namespace trainer
