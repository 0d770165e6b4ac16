#include "internal/stream_plan.hpp"

#include <trainer/detail/concat.hpp>

#include "internal/model_state.hpp"
#include "internal/registry.hpp"

namespace trainer::internal {

using detail::concat;

StreamPlan::StreamPlan(const Model& model) {
  model.state().build();
  output = add(model.layers(), {.is_input = true});
  if (stages.empty()) throw InvalidArgument("the model has no layer with weights to run a step at a time");
}

Signal StreamPlan::add(const Layer& layer, const Signal& from) {
  const LayerType* type = Registry::get().find(layer);
  if (type == nullptr) refuse(layer, "it is a custom layer; use Model::predict");
  if (type->to_stream == nullptr) refuse(layer, "it needs the whole sequence; use Model::predict");
  return type->to_stream(layer, *this, from);
}

Signal StreamPlan::new_signal(int width, const Signal& source) {
  value_count += padded(width);
  return {value_count - padded(width), width, false, source.ended};
}

std::int64_t StreamPlan::add_weights(std::int64_t count) {
  const std::int64_t first = std::ssize(weights);
  weights.resize(first + cpu::round_up(count, 16));
  return first;
}

void StreamPlan::add_stage(const Layer& layer, const Signal& from, std::initializer_list<int> sizes,
                           Stage stage) {
  signature += concat(Registry::get().find(layer)->name, from.is_input ? '<' : '@', from.offset);
  for (const int size : sizes) signature += concat(' ', size);
  stages.push_back(std::move(stage));
}

void StreamPlan::require_width(const Layer& layer, const Signal& signal, int width) {
  if (signal.width == 0) input = width;
  if (signal.width == 0 || signal.width == width) return;
  throw InvalidArgument(
      concat("layer ", layer.path(), " takes ", width, " features, but gets ", signal.width));
}

void StreamPlan::refuse(const Layer& layer, std::string_view reason) {
  throw InvalidArgument(concat("layer ", layer.path(), " can't run a step at a time: ", reason));
}

Tensor StreamPlan::parameter(const Layer& layer, int index) {
  const Tensor& value = layer.parameters()[index].value;
  return value.location() == Location::host ? value : layer.model().context.download(value);
}

}  // namespace trainer::internal
