#include <trainer/recurrent.hpp>

#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct SpellingRun : RunOf<Spelling> {
  Sequences forward(const Sequences& x) {
    require_ids(pass, layer, x, 3);
    state.expect_ids(x, -1, layer.options().symbols, "letter");
    const Rows rows = rows_of(x);
    Sequences words{pass.tensor({x.features(), rows.count()}, DType::int32),
                    pass.tensor({rows.count()}, DType::int32)};
    for_rows(pass, rows, x.features(),
             {UnfoldSpelling{x.values.data<std::int32_t>(), rows.count(), words.values.data<std::int32_t>(),
                             words.lengths.data<std::int32_t>()}});
    words = forward_in_turn(pass, layer, std::move(words));
    return {words.values.reshaped({rows.steps, rows.batch, words.features()}), x.lengths};
  }

  Tensor backward(const Tensor& dy) {
    const Shape& shape = dy.shape();
    return backward_in_turn(pass, layer, dy.reshaped({1, shape[0] * shape[1], shape[2]}), false);
  }
};

OptionList spelling_options(Spelling::Options& options) {
  return {{"symbols", &options.symbols}, {"embedding", &options.embedding}, {"hidden", &options.hidden}};
}

/// Each word becomes a sequence of its own. What padding holds is clipped to some letter, and unused.
Flow spelling_to_onnx(const Spelling& layer, Exporter& onnx, Flow flow) {
  onnx::Graph& graph = onnx.graph;
  const Value letters = graph.cast(onnx.values(flow, onnx::int32, {"longest_word"}), onnx::int64);
  const Value by_word = graph.op("Transpose", {graph.op("Flatten", {letters}, {{"axis", 2}})});
  const Value is_end = graph.cast(graph.op("Less", {by_word, graph.integer(0)}), onnx::int64);
  const Value ends_so_far = graph.op("CumSum", {is_end, graph.integer(0)});
  const Value is_letter = graph.cast(graph.op("Equal", {ends_so_far, graph.integer(0)}), onnx::int32);
  const Flow words{graph.op("Clip", {by_word, graph.integer(0), graph.integer(layer.options().symbols - 1)}),
                   graph.op("ReduceSum", {is_letter, graph.integers({0})}, {{"keepdims", 0}})};
  const Value shape = graph.concat(
      {graph.pick(graph.op("Shape", {letters}), {0, 1}, 0), graph.integers({2LL * layer.options().hidden})},
      0);
  return flow.with(graph.op("Reshape", {onnx.in_turn(layer, words).values, shape}));
}

}  // namespace

Spelling::Spelling(const Options& options) : LayerWith(options) {
  adopt(std::make_unique<Embedding>(Embedding::Options{options.symbols, options.embedding, 1}))
      .set_name("embedding");
  adopt(std::make_unique<Lstm>(
            Lstm::Options{.input = options.embedding, .hidden = options.hidden, .bidirectional = true}))
      .set_name("lstm");
  adopt(std::make_unique<FinalState>()).set_name("final");
}

void define_spelling(Registry& registry) {
  define_layer<Spelling, SpellingRun, spelling_options, spelling_to_onnx, nullptr>(registry, "spelling");
}

}  // namespace trainer
