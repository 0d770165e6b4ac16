#include <algorithm>

#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

/// Of the last `reversed` of `width` features, those that the slice keeps.
int reversed_in(const Slice::Options& slice, int width, int reversed) {
  return reversed <= 0 ? reversed
                       : std::clamp(slice.first + slice.count - (width - reversed), 0, slice.count);
}

void require_room(const Slice& layer, int width) {
  const auto [first, count] = layer.options();
  require(first + count <= width, "layer ", layer.path(), " takes ", count, " features from ", first,
          " on, but gets only ", width);
}

OptionList options_of(Slice::Options& options) {
  return {{"first", &options.first}, {"count", &options.count}};
}

Flow to_onnx(const Slice& layer, Exporter& onnx, Flow flow) {
  const Value part = onnx.graph.slice(onnx.features(flow), layer.options().first, layer.options().count, 2);
  Flow result = flow.with(part, reversed_in(layer.options(), flow.forwards + flow.reversed, flow.reversed));
  result.forwards = layer.options().count - result.reversed;
  return result;
}

Signal to_stream(const Slice& layer, StreamPlan& plan, Signal x) {
  if (x.width > 0) require_room(layer, x.width);
  if (x.width == 0) plan.input = -1;  // the input has features, though their number is still to be found
  x.offset += layer.options().first;
  x.width = layer.options().count;
  return x;
}

}  // namespace

Slice::Slice(const Options& options) : options_(options) {
  if (options.first != 0) require_size("Slice's first, unless it is 0,", options.first);
  require_size("Slice's count", options.count);
}

Sequences Slice::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  require_room(*this, input.features());
  const Sequences output = map(pass, {input.values.shape().with(2, options_.count), input.lengths},
                               {read_of(input, options_.first)});
  pass.state().set_reversed(output, reversed_in(options_, input.features(), pass.state().reversed(input)));
  return pass.state().keep(*this, output, Extents(input));
}

Tensor Slice::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  PassState& state = pass.state();
  const auto input = state.recall<Extents>(*this, output_gradient);
  if (!wants_input_gradient || !output_gradient) return {};
  Tensor gradient = pass.tensor(input.shape);
  state.zero(gradient);
  const Sequences part{output_gradient, input.lengths};
  state.run(op::Map{rows_of(part), options_.count, {read_of(part)}, view_of(gradient).from(options_.first)});
  return gradient;
}

void define_slice(Registry& registry) {
  define_layer<Slice, options_of, to_onnx, to_stream>(registry, "slice");
}

}  // namespace trainer
