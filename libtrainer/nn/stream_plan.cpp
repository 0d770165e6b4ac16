#include "internal/stream_plan.hpp"

#include <algorithm>

#include <trainer/detail/messages.hpp>

#include "internal/model_state.hpp"
#include "internal/registry.hpp"

namespace trainer::internal {

namespace {

/// Ends a try at a plan, once a layer has told how wide the input is.
struct InputWidth : std::exception {
  explicit InputWidth(int found) : width(found) {}
  int width;
};

}  // namespace

StreamPlan::StreamPlan(const Model& model, const Fields& fields) {
  model.state().build();
  model.state().require_finite("stream");
  for (const auto& [name, width] : fields)
    require_size(concat("the width of the field \"", name, '"'), width);
  try {
    build(model, fields.empty() ? Fields{{"input", 0}} : fields);
  } catch (const InputWidth& found) {
    build(model, {{"input", found.width}});
  }
  require(input > 0 || (input == 0 && symbols > 0),
          "no layer says how many features a step has; give that in StreamingOptions::fields");
  require(output.width != 0, "the model's output must be float features, not its ids");
}

void StreamPlan::build(const Model& model, const Fields& fields) {
  stages.clear(), weights.clear(), signature.clear(), state.clear(), named.clear(), outputs.clear();
  value_count = state_size = input = symbols = 0;
  for (const auto& [name, width] : fields) {
    require(named.emplace(name, Signal{input, width, true}).second, "StreamingOptions::fields has \"", name,
            "\" twice");
    input += width;
  }
  require(named.contains("input"), "StreamingOptions::fields must list \"input\"");
  output = add(model.layers(), named.at("input"));
  signature += concat('>', output.offset, ' ', output.width, ' ', input);
}

Signal StreamPlan::in_turn(const Layer& layer, Signal signal) {
  for (const auto& child : layer.children()) signal = add(*child, signal);
  return signal;
}

std::vector<Signal> StreamPlan::side_by_side(const Layer& layer, const Signal& from) {
  if (layer.children().empty()) refuse(layer, "it has no branches");
  std::vector<Signal> parts;
  for (const auto& branch : layer.children()) {
    parts.push_back(add(*branch, from));
    if (parts.back().ended != parts[0].ended) refuse(layer, "only some of its branches end in a FinalState");
  }
  return parts;
}

Signal StreamPlan::read(const Layer& reader, const std::string& name) const {
  const auto found = named.find(name);
  if (found != named.end()) return found->second;
  refuse(reader, outputs.contains(name)
                     ? concat('"', name, "\" is a final state; use Model::predict")
                     : concat("it reads \"", name, "\", which StreamingOptions::fields must list"));
}

Signal StreamPlan::add_linear(const Layer& layer, const Signal& x, int width) {
  const int columns = padded(width);
  const std::int64_t bias = add_weights((x.width + 1LL) * columns), weight = bias + columns;
  std::copy_n(parameter(layer, 1).data(), width, &weights[bias]);
  vector.pack_transposed_panels({parameter(layer, 0).data(), x.width}, width, {&weights[weight], x.width});
  const Signal y = new_signal(width, x);
  add_stage(layer, x, {x.width, width}, [=](const StreamStep& step) {
    step.vector.multiply({step.streams,
                          columns,
                          x.width,
                          step[x],
                          {step.weights + weight, x.width},
                          step[y],
                          {step.weights + bias, 0}});
  });
  return y;
}

Signal StreamPlan::add_sum(const Layer& layer, const Signal& left, const Signal& right) {
  if (left.width == 0) require_width(layer, left, right.width);
  require_width(layer, right, left.width);
  Signal y = new_signal(left.width, left);
  y.remembers = left.remembers || right.remembers;
  add_stage(layer, left, {y.width, static_cast<int>(right.offset)}, [=](const StreamStep& step) {
    for (int stream = 0; stream < step.streams; ++stream) {
      for (int i = 0; i < y.width; ++i) step[y][stream][i] = step[left][stream][i] + step[right][stream][i];
    }
  });
  return y;
}

Signal StreamPlan::add(const Layer& layer, const Signal& from) {
  const LayerType* type = Registry::get().find(layer);
  if (type == nullptr) refuse(layer, "it is a custom layer; use Model::predict");
  if (type->to_stream == nullptr) refuse(layer, "it needs the whole sequence; use Model::predict");
  return type->to_stream(layer, *this, from);
}

Signal StreamPlan::new_signal(int width, const Signal& source) {
  value_count += padded(width);
  return {value_count - padded(width), width, false, source.ended, source.remembers};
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
  if (signal.width == 0 && width != 0) throw InputWidth(width);
  require(signal.width == width, "layer ", layer.path(), " takes ", width, " features, but gets ",
          signal.width);
}

void StreamPlan::refuse(const Layer& layer, std::string_view reason) {
  throw InvalidArgument(concat("layer ", layer.path(), " can't run a step at a time: ", reason));
}

Tensor StreamPlan::parameter(const Layer& layer, int index) {
  const Tensor& value = layer.parameters()[index].value;
  return value.location() == Location::host ? value : layer.model().context.download(value);
}

}  // namespace trainer::internal
