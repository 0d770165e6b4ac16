#include <algorithm>
#include <numeric>

#include <trainer/containers.hpp>
#include <trainer/detail/concat.hpp>

#include "internal/pass_state.hpp"

namespace trainer {

using detail::concat;
using internal::rows_of;

Sequences Sequential::forward(Pass& pass, const Sequences& input) {
  model();
  Sequences values = input;
  for (const auto& layer : children()) values = layer->forward(pass, values);
  return values;
}

Tensor Sequential::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto& layers = children();
  const auto lowest = wants_input_gradient
                          ? layers.begin()
                          : std::ranges::find_if(layers, [](const auto& layer) { return layer->learns(); });
  Tensor gradient = output_gradient;
  for (auto layer = layers.end(); layer != lowest && gradient;) {
    --layer;
    gradient = (*layer)->backward(pass, gradient, wants_input_gradient || layer != lowest);
    if (pass.state().gradients_ready && !(*layer)->parameters().empty()) {
      pass.state().gradients_ready((*layer)->parameters().front().gradient.data());
    }
  }
  return wants_input_gradient ? gradient : Tensor();
}

Sequential& Concat::branch() { return static_cast<Sequential&>(adopt(std::make_unique<Sequential>())); }

Sequences Concat::forward(Pass& pass, const Sequences& input) {
  if (children().empty()) throw InvalidArgument(concat("layer ", path(), " has no branches"));
  internal::PassState& state = pass.state();
  const int reversed_in_input = state.reversed_features;
  bool any_reversed = false;
  std::vector<Sequences> parts;
  widths_.clear();
  for (const auto& branch : children()) {
    state.reversed_features = reversed_in_input;
    const Sequences& part = parts.emplace_back(branch->forward(pass, input));
    any_reversed = any_reversed || state.reversed_features != 0;
    internal::require_features(pass, branch->path_, part, 0);
    internal::require_shape(pass, branch->path_, "output", part.values,
                            parts[0].values.shape().with(2, part.features()));
    widths_.push_back(part.features());
  }
  state.reversed_features = any_reversed ? -1 : 0;
  input_lengths_ = input.lengths;
  output_lengths_ = parts[0].lengths;

  const int width = std::reduce(widths_.begin(), widths_.end());
  const Tensor output = pass.tensor(parts[0].values.shape().with(2, width));
  float* column = output.data();
  for (const Sequences& part : parts) {
    state.kernels().copy_columns(state.arena, rows_of(parts[0]), part.features(),
                                 {part.values.data(), part.features()}, {column, width}, false, nullptr);
    column += part.features();
  }
  return {output, output_lengths_};
}

Tensor Concat::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  internal::require_forward(pass, path(), !widths_.empty());
  internal::PassState& state = pass.state();
  const int width = std::reduce(widths_.begin(), widths_.end());
  const Shape& shape = output_gradient.shape();
  internal::require_shape(pass, path(), "output gradient", output_gradient, {shape[0], shape[1], width});

  Tensor sum;
  const float* column = output_gradient.data() + width;
  for (std::size_t i = children().size(); i-- > 0;) {
    column -= widths_[i];
    if (!wants_input_gradient && !children()[i]->learns()) continue;
    const Tensor part = pass.tensor(shape.with(2, widths_[i]));
    state.kernels().copy_columns(state.arena, rows_of(shape, output_lengths_), widths_[i], {column, width},
                                 {part.data(), widths_[i]}, false, nullptr);
    const Tensor gradient = children()[i]->backward(pass, part, wants_input_gradient);
    if (gradient && sum) {
      const auto features = static_cast<int>(sum.shape()[2]);
      state.kernels().copy_columns(state.arena, rows_of(sum.shape(), input_lengths_), features,
                                   {gradient.data(), features}, {sum.data(), features}, true, nullptr);
    } else if (gradient) {
      sum = gradient;
    }
  }
  return sum;
}

Sequences Input::forward(Pass& pass, const Sequences& /*input*/) {
  pass.state().reversed_features = 0;
  return pass.batch()[options_.field];
}

Tensor Input::backward(Pass& /*pass*/, const Tensor& /*output_gradient*/, bool /*wants_input_gradient*/) {
  return {};
}

}  // namespace trainer
