#include "internal/layer_support.hpp"

namespace trainer {
namespace {

constexpr std::string_view kinds[] = {"relu", "tanh", "sigmoid", "gelu"};

/// Calls `use` with the layer's functor.
auto with_function(const Activation& layer, const auto& use) {
  const std::variant<Relu, Tanh, Sigmoid, Gelu> functions[] = {Relu(), Tanh(), Sigmoid(), Gelu()};
  return std::visit(use, functions[static_cast<int>(layer.options().kind)]);
}

struct ActivationRun : RunOf<Activation> {
  Tensor kept;

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    kept = x.values;
    Sequences y = with_function(
        layer, [&]<class F>(F function) { return map(pass, x, {Apply<F>{view_of(kept), function}}); });
    state.set_reversed(y, state.reversed(x));
    return y;
  }

  Tensor backward(const Tensor& dy) {
    return with_function(layer, [&]<class F>(F function) {
      return map(pass, input, {ApplyGradient<F>{view_of(kept), view_of(dy), function}}).values;
    });
  }
};

OptionList activation_options(Activation::Options& options) {
  return {{"kind", choice_of(options.kind, kinds)}};
}

Value onnx_form(Relu /*function*/, onnx::Graph& graph, const Value& x) { return graph.op("Relu", {x}); }
Value onnx_form(Tanh /*function*/, onnx::Graph& graph, const Value& x) { return graph.op("Tanh", {x}); }
Value onnx_form(Sigmoid /*function*/, onnx::Graph& graph, const Value& x) { return graph.op("Sigmoid", {x}); }
Value onnx_form(Gelu /*function*/, onnx::Graph& graph, const Value& x) {
  const Value erf = graph.op("Erf", {graph.op("Mul", {x, graph.scalar(0.70710678F)})});
  return graph.op("Mul", {graph.op("Mul", {x, graph.scalar(0.5F)}), graph.op("Add", {erf, graph.scalar(1)})});
}

Flow activation_to_onnx(const Activation& layer, Exporter& onnx, Flow flow) {
  const Value x = onnx.features(flow);
  return flow.with(with_function(layer, [&](auto function) { return onnx_form(function, onnx.graph, x); }),
                   flow.reversed);
}

Signal activation_to_stream(const Activation& layer, StreamPlan& plan, const Signal& x) {
  const auto kind = static_cast<int>(layer.options().kind);
  return with_function(layer, [&](auto function) { return plan.add_elementwise(layer, x, kind, function); });
}

}  // namespace

Activation::Activation(const Options& options) : LayerWith(options) {
  require(static_cast<std::size_t>(options.kind) < std::size(kinds), "Activation's kind is unknown");
}

void define_activation(Registry& registry) {
  define_layer<Activation, ActivationRun, activation_options, activation_to_onnx, activation_to_stream>(
      registry, "activation");
}

}  // namespace trainer
