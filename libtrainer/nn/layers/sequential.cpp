#include <algorithm>

#include "internal/layer_support.hpp"

namespace trainer {
namespace {

Flow sequential_to_onnx(const Sequential& layer, Exporter& onnx, Flow flow) {
  return onnx.in_turn(layer, std::move(flow));
}

Signal sequential_to_stream(const Sequential& layer, StreamPlan& plan, const Signal& x) {
  return plan.in_turn(layer, x);
}

}  // namespace

Sequences internal::forward_in_turn(Pass& pass, const Layer& parent, Sequences values) {
  for (const auto& layer : parent.children()) {
    const int features = values.features(), reversed = pass.state().reversed(values);
    values = layer->forward(pass, values);
    // A user's own arithmetic is taken to leave features in their places if it keeps their number.
    if (values.features() == features && layer->children().empty() && Registry::get().find(*layer) == nullptr)
      pass.state().set_reversed(values, reversed);
  }
  return values;
}

Tensor internal::backward_in_turn(Pass& pass, const Layer& parent, Tensor gradient,
                                  bool wants_input_gradient) {
  PassState& state = pass.state();
  const auto& layers = parent.children();
  const auto matters = [&](const auto& layer) { return layer->learns() || state.is_linked(*layer); };
  const auto lowest = wants_input_gradient ? layers.begin() : std::ranges::find_if(layers, matters);
  for (auto next = layers.end(); next != layers.begin();) {
    Layer& layer = **--next;
    if (next < lowest || (!gradient && !state.is_linked(layer))) {
      state.forget(layer);
      continue;
    }
    gradient = layer.backward(pass, gradient, wants_input_gradient || next != lowest);
    if (state.gradients_ready && !layer.parameters().empty())
      state.gradients_ready(layer.parameters().front().gradient.data());
  }
  return wants_input_gradient ? gradient : Tensor();
}

Sequences Sequential::forward(Pass& pass, const Sequences& input) {
  model();
  return forward_in_turn(pass, *this, input);
}

Tensor Sequential::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  return backward_in_turn(pass, *this, output_gradient, wants_input_gradient);
}

void define_sequential(Registry& registry) {
  define_layer<Sequential, void, nullptr, sequential_to_onnx, sequential_to_stream>(registry, "sequential");
}

}  // namespace trainer
