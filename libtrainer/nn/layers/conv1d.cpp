// A convolution is a Linear over rows that hold all that each output step reads (im2col).
#include <algorithm>
#include <cmath>

#include "internal/layer_support.hpp"

namespace trainer {
namespace {

Taps taps_of(const Conv1d::Options& options) {
  Taps taps{options.kernel, options.stride, options.dilation, options.padding, options.padding};
  if (options.causal) taps.before = taps.span() - 1;
  return taps;
}

/// The rows of the GEMM. They are `kernel` times the input's size, so backward makes them again.
Sequences unfold(const Pass& pass, const Conv1d& layer, const Sequences& input, const Extents& output) {
  const Conv1d::Options& options = layer.options();
  const Sequences columns{pass.tensor(output.shape.with(2, options.input * options.kernel)), output.lengths};
  for_rows(pass, rows_of(columns), options.input,
           {UnfoldTaps{view_of(input.values), rows_of(input), taps_of(options), view_of(columns.values)}});
  return columns;
}

struct Conv1dRun : RunOf<Conv1d> {
  Sequences kept;

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, kept = x, layer.options().input);
    const Taps taps = taps_of(layer.options());
    const int steps = taps.output_length(x.steps());
    require(steps > 0 || x.lengths, "layer ", layer.path(), " spans ", taps.span(),
            " steps, but its input has ", x.steps(), "; give it padding, or longer sequences");
    const bool keeps_lengths = taps.stride == 1 && taps.before + taps.after == taps.span() - 1;
    if (!keeps_lengths) state.demands.maps_steps = true;
    Sequences y{pass.tensor({std::max(steps, 1), x.batch(), layer.options().output}),
                keeps_lengths || !x.lengths ? x.lengths : lengths_after(pass, rows_of(x), taps)};
    const Sequences columns = unfold(pass, layer, x, y);
    state.run(op::Linear{linear_operands(pass, layer, columns), weights(1), y.values.data()});
    return y;
  }

  Tensor backward(const Tensor& dy) {
    const Sequences columns = unfold(pass, layer, kept, {dy.shape(), output_lengths});
    const Tensor of_columns = wants_dx ? pass.tensor(columns.values.shape()) : Tensor();
    state.run(op::LinearBackward{linear_operands(pass, layer, columns), dy.data(), of_columns.data(),
                                 gradient(0), gradient(1)});
    if (!wants_dx) return {};
    Tensor dx = pass.tensor(input.shape);
    for_rows(pass, rows_of(kept), kept.features(),
             {FoldTaps{view_of(of_columns), taps_of(layer.options()), view_of(dx)}});
    return dx;
  }
};

OptionList conv1d_options(Conv1d::Options& options) {
  return {{"input", &options.input},   {"output", &options.output},     {"kernel", &options.kernel},
          {"stride", &options.stride}, {"dilation", &options.dilation}, {"padding", &options.padding},
          {"causal", &options.causal}};
}

Flow conv1d_to_onnx(const Conv1d& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Taps taps = taps_of(layer.options());
  const Value x = graph.transpose(onnx.cleared(flow, layer.options().input), {1, 2, 0});
  const Value y = graph.op("Conv", {x, onnx.parameter(layer, 0), onnx.parameter(layer, 1)},
                           {{"strides", onnx::Integers{taps.stride}},
                            {"dilations", onnx::Integers{taps.dilation}},
                            {"pads", onnx::Integers{taps.before, taps.after}}});
  const Value before = graph.cast(onnx.lengths(flow), onnx::int64), zero = graph.integer(0);
  const Value room =
      graph.op("Add", {before, graph.integer(taps.before + taps.after - taps.span() + taps.stride)});
  const Value after = graph.op("Div", {graph.op("Max", {room, zero}), graph.integer(taps.stride)});
  const Value lengths = graph.op("Where", {graph.op("Equal", {before, zero}), zero, after});
  return {graph.transpose(y, {2, 0, 1}), graph.cast(lengths, onnx::int32)};
}

/// The earlier steps lie in a ring, so that a long dilation costs nothing.
Signal conv1d_to_stream(const Conv1d& layer, StreamPlan& plan, const Signal& x) {
  const Taps taps = taps_of(layer.options());
  if (taps.stride > 1)
    plan.refuse(layer, "its stride leaves some steps without an output; use Model::predict");
  if (taps.before != taps.span() - 1 || taps.after > 0)
    plan.refuse(layer, "it is not causal; use Model::predict");
  if (x.ended) plan.refuse(layer, "it follows a FinalState, so it sees only one step; use Model::predict");
  plan.require_width(layer, x, layer.options().input);
  if (taps.count == 1) return plan.add_linear(layer, x, layer.options().output);

  const int size = taps.before * x.width;
  const Signal ring = plan.new_signal(size + 1);  // the cursor comes last
  Signal columns = plan.new_signal(taps.count * x.width);
  columns.remembers = true;
  plan.add_state({ring.offset, size, ring.offset + size});
  plan.add_stage(layer, x, {x.width, taps.count, taps.dilation}, [=](const StreamStep& step) {
    for (int stream = 0; stream < step.streams; ++stream) {
      float *earlier = step[ring][stream], *to = step[columns][stream];
      const float* now = step[x][stream];
      const auto oldest = static_cast<int>(earlier[size]);
      for (int tap = 0, at = oldest; tap < taps.count; ++tap, at += taps.dilation * x.width) {
        const float* from = tap + 1 == taps.count ? now : earlier + (at < size ? at : at - size);
        for (int i = 0; i < x.width; ++i) to[i * taps.count + tap] = from[i];
      }
      std::copy_n(now, x.width, earlier + oldest);
      earlier[size] = static_cast<float>(oldest + x.width < size ? oldest + x.width : 0);
    }
  });
  return plan.add_linear(layer, columns, layer.options().output);
}

}  // namespace

Conv1d::Conv1d(const Options& options) : LayerWith(options) {
  require_size("Conv1d's input", options.input);
  require_size("Conv1d's output", options.output);
  require_size("Conv1d's kernel", options.kernel);
  require_size("Conv1d's stride", options.stride);
  require_size("Conv1d's dilation", options.dilation);
  require_size("Conv1d's padding", options.padding, 0);
  require(options.padding == 0 || !options.causal, "a causal Conv1d pads itself; leave its padding 0");
  require(1.0 * options.input * options.kernel * options.dilation <= 0x1p24,
          "Conv1d's input times its kernel and dilation must be at most ", 1 << 24);
  const Init init{Init::Kind::uniform, 1 / std::sqrt(static_cast<float>(options.input * options.kernel))};
  declare("weight", {options.output, options.input, options.kernel}, init);
  declare("bias", {options.output}, init);
}

void define_conv1d(Registry& registry) {
  define_layer<Conv1d, Conv1dRun, conv1d_options, conv1d_to_onnx, conv1d_to_stream>(registry, "conv1d");
}

}  // namespace trainer
