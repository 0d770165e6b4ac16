#include <algorithm>

#include "internal/layer_support.hpp"
#include "internal/model_state.hpp"

namespace trainer {
namespace {

struct EmbeddingRun : RunOf<Embedding> {
  Sequences ids;

  Sequences forward(const Sequences& x) {
    require_ids(pass, layer, ids = x, 2);
    const int symbols = layer.options().symbols, width = layer.options().width;
    state.expect_ids(ids, 0, symbols, "id");
    const Tensor y = pass.tensor({ids.steps(), ids.batch(), width});
    for_rows(pass, rows_of(ids), width,
             {LookUp{ids.values.data<std::int32_t>(), symbols, weights(0), y.data()}});
    return {y, ids.lengths};
  }

  Tensor backward(const Tensor& dy) {
    if (layer.frozen()) return {};
    const auto entry =
        std::ranges::find(PassState::model_of(layer).entries, &layer, &ModelState::Entry::layer);
    state.run(op::EmbedBackward{rows_of(ids), layer.options().symbols, layer.options().width,
                                ids.values.data<std::int32_t>(), dy.data(), gradient(0),
                                entry->rows_in_use.data()});
    return {};
  }
};

OptionList embedding_options(Embedding::Options& options) {
  return {{"symbols", &options.symbols},
          {"width", &options.width},
          {"deviation", &options.deviation},
          {"sparse_updates", &options.sparse_updates, Option::Saved::never}};
}

Flow embedding_to_onnx(const Embedding& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value ids = graph.cast(onnx.values(flow, onnx::int32, {}), onnx::int64);
  const Value real = graph.op("Squeeze", {onnx.is_real(flow), graph.integers({2})});
  return flow.with(
      graph.op("Gather", {onnx.parameter(layer, 0), graph.op("Where", {real, ids, graph.integer(0)})}));
}

Signal embedding_to_stream(const Embedding& layer, StreamPlan& plan, const Signal& x) {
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

Embedding::Embedding(const Options& options) : LayerWith(options) {
  require_size("Embedding's symbols", options.symbols);
  require_size("Embedding's width", options.width);
  declare("weight", {options.symbols, options.width}, {Init::Kind::normal, options.deviation});
}

void define_embedding(Registry& registry) {
  define_layer<Embedding, EmbeddingRun, embedding_options, embedding_to_onnx, embedding_to_stream>(
      registry, "embedding");
}

}  // namespace trainer
