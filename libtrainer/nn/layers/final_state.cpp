#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

constexpr std::string_view mixed =
    "follows a Concat of bidirectional layers, or another mixture of directions; put a FinalState after each "
    "such layer instead";

struct Kept {
  Extents input;
  int split;
};

Flow to_onnx(const FinalState& layer, Exporter& onnx, Flow flow) {
  if (flow.reversed < 0) onnx.refuse(layer, mixed);
  onnx::Graph& graph = onnx.graph;
  const Value values = onnx.cleared(flow);
  Value last = graph.op("Sub", {onnx.ends(flow), graph.integer(1)});
  if (flow.reversed > 0) {
    const Value width = graph.extent(values, 2);
    const Value split = graph.op("Sub", {width, graph.integer(flow.reversed)});
    last = graph.op("Where", {graph.op("Less", {graph.range(width), split}), last, graph.integer(0)});
  }
  const Value is_last = graph.op("Equal", {onnx.step_numbers(flow), last});
  return {graph.sum(graph.op("Where", {is_last, values, graph.scalar(0)}), 0)};
}

Signal to_stream(const FinalState& /*layer*/, StreamPlan& /*plan*/, Signal x) {
  x.ended = true;
  return x;
}

}  // namespace

Sequences FinalState::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  const int reversed = pass.state().reversed(input);
  require(reversed >= 0, "layer ", path(), ' ', mixed);
  const int split = input.features() - reversed;
  const Sequences output = map(pass, {input.values.shape().with(0, 1), {}},
                               {LastStep{view_of(input.values), rows_of(input), split}});
  return pass.state().keep(*this, output, Kept{input, split});
}

Tensor FinalState::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto kept = pass.state().recall<Kept>(*this, output_gradient);
  if (!wants_input_gradient || !output_gradient) return {};
  return map(pass, kept.input, {LastStepGradient{view_of(output_gradient), kept.split}}).values;
}

void define_final_state(Registry& registry) {
  define_layer<FinalState, nullptr, to_onnx, to_stream>(registry, "final_state");
}

}  // namespace trainer
