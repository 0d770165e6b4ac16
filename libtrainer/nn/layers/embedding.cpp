#include <algorithm>

#include "internal/layer_support.hpp"
#include "internal/model_state.hpp"

namespace trainer {

using namespace internal;

namespace {

OptionList options_of(Embedding::Options& options) {
  return {{"symbols", &options.symbols},
          {"width", &options.width},
          {"deviation", &options.deviation},
          {"sparse_updates", &options.sparse_updates, Option::Saved::never}};
}

Flow to_onnx(const Embedding& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value ids = graph.cast(onnx.values(flow, onnx::int32, {}), onnx::int64);
  const Value real = graph.op("Squeeze", {onnx.is_real(flow), graph.integers({2})});
  return flow.with(
      graph.op("Gather", {onnx.parameter(layer, 0), graph.op("Where", {real, ids, graph.integer(0)})}));
}

Signal to_stream(const Embedding& layer, StreamPlan& plan, const Signal& x) {
  if (!x.is_input || x.width != 0) plan.refuse(layer, "an Embedding must come first");
  const Tensor weight = plan.parameter(layer, 0);
  const std::int64_t table = plan.add_weights(weight.shape().elements());
  std::copy_n(weight.data(), weight.size(), &plan.weights[table]);
  plan.symbols = plan.symbols > 0 ? std::min(plan.symbols, layer.options().symbols) : layer.options().symbols;
  const Signal y = plan.new_signal(layer.options().width);
  plan.add_stage(layer, x, {layer.options().symbols, y.width}, [=](const StreamStep& step) {
    step.vector.copy_rows({{step.weights + table, y.width}, step.ids}, step.streams, y.width, {step[y]});
  });
  return y;
}

}  // namespace

Embedding::Embedding(const Options& options) : options_(options) {
  require_size("Embedding's symbols", options.symbols);
  require_size("Embedding's width", options.width);
  declare("weight", {options.symbols, options.width}, {Init::Kind::normal, options.deviation});
}

Sequences Embedding::forward(Pass& pass, const Sequences& input) {
  require_ids(pass, *this, input, 2);
  PassState& state = pass.state();
  state.expect_ids(input, 0, options_.symbols, "id");
  const Tensor output = pass.tensor({input.steps(), input.batch(), options_.width});
  for_rows(pass, rows_of(input), options_.width,
           {LookUp{input.values.data<std::int32_t>(), options_.symbols, parameters()[0].value.data(),
                   output.data()}});
  return state.keep(*this, {output, input.lengths}, input);
}

Tensor Embedding::backward(Pass& pass, const Tensor& output_gradient, bool /*wants_input_gradient*/) {
  PassState& state = pass.state();
  const auto input = state.recall<Sequences>(*this, output_gradient);
  if (frozen() || !output_gradient) return {};
  const Tensor& marks = std::ranges::find(model().entries, this, &ModelState::Entry::layer)->rows_in_use;
  state.run(op::EmbedBackward{rows_of(input), options_.symbols, options_.width,
                              input.values.data<std::int32_t>(), output_gradient.data(),
                              parameters()[0].gradient.data(), marks.data()});
  return {};
}

void define_embedding(Registry& registry) {
  define_layer<Embedding, options_of, to_onnx, to_stream>(registry, "embedding");
}

}  // namespace trainer
