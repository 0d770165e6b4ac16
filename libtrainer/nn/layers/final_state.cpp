#include "internal/layer_support.hpp"

namespace trainer {
namespace {

constexpr std::string_view mixed =
    "follows a Concat of bidirectional layers, or another mixture of directions; put a FinalState after each "
    "such layer instead";

struct FinalStateRun : RunOf<FinalState> {
  int split = 0;

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    require(state.reversed(x) >= 0, "layer ", layer.path(), ' ', mixed);
    split = x.features() - state.reversed(x);
    return map(pass, {input.shape.with(0, 1), {}}, {LastStep{view_of(x.values), rows_of(x), split}});
  }

  Tensor backward(const Tensor& dy) {
    return map(pass, input, {LastStepGradient{view_of(dy), split}}).values;
  }
};

Flow final_state_to_onnx(const FinalState& layer, Exporter& onnx, Flow flow) {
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

Signal final_state_to_stream(const FinalState& /*layer*/, StreamPlan& /*plan*/, Signal x) {
  x.ended = true;
  return x;
}

}  // namespace

void define_final_state(Registry& registry) {
  define_layer<FinalState, FinalStateRun, nullptr, final_state_to_onnx, final_state_to_stream>(registry,
                                                                                               "final_state");
}

}  // namespace trainer
