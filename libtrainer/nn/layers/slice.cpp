#include <algorithm>

#include "internal/layer_support.hpp"

namespace trainer {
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

struct SliceRun : RunOf<Slice> {
  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    require_room(layer, x.features());
    Sequences y = map(pass, {input.shape.with(2, layer.options().count), x.lengths},
                      {read_of(x, layer.options().first)});
    state.set_reversed(y, reversed_in(layer.options(), x.features(), state.reversed(x)));
    return y;
  }

  Tensor backward(const Tensor& dy) {
    Tensor dx = pass.tensor(input.shape);
    state.zero(dx);
    const Sequences part{dy, input.lengths};
    state.run(
        op::Map{rows_of(part), part.features(), {read_of(part)}, view_of(dx).from(layer.options().first)});
    return dx;
  }
};

OptionList slice_options(Slice::Options& options) {
  return {{"first", &options.first}, {"count", &options.count}};
}

Flow slice_to_onnx(const Slice& layer, Exporter& onnx, Flow flow) {
  const Value part = onnx.graph.slice(onnx.features(flow), layer.options().first, layer.options().count, 2);
  Flow result = flow.with(part, reversed_in(layer.options(), flow.forwards + flow.reversed, flow.reversed));
  result.forwards = layer.options().count - result.reversed;
  return result;
}

Signal slice_to_stream(const Slice& layer, StreamPlan& plan, Signal x) {
  if (x.width > 0) require_room(layer, x.width);
  if (x.width == 0) plan.input = -1;  // the input has features, though their number is still to be found
  x.offset += layer.options().first;
  x.width = layer.options().count;
  return x;
}

}  // namespace

Slice::Slice(const Options& options) : LayerWith(options) {
  require_size("Slice's first", options.first, 0);
  require_size("Slice's count", options.count);
}

void define_slice(Registry& registry) {
  define_layer<Slice, SliceRun, slice_options, slice_to_onnx, slice_to_stream>(registry, "slice");
}

}  // namespace trainer
