#include "onnx/layers.hpp"

#include <algorithm>

#include <trainer/crf.hpp>
#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "onnx/recurrent.hpp"

namespace trainer::onnx {
namespace {

using detail::concat;

/// Sequences between two layers. Only the layer that reads a field knows its type, and whether its lengths
/// matter, so the graph's inputs are declared as late as that.
struct Flow {
  Value values;         // empty while they are still those of `field`
  Value lengths;        // empty while they are still those of `field`, or if all sequences are full
  std::string field;    // empty once nothing more is to come from it
  std::int64_t half{};  // after a bidirectional layer, the features of each direction; -1 if they are mixed
};

class Translator {
 public:
  Translator(Graph& graph, const Context& context, const Fields& given)
      : graph_(graph), context_(context), given_(given) {}

  Value run(const Layer& layers) {
    Flow flow = add(layers, {}, read("input"));
    Value output = features(flow);
    if (flow.field.empty() && flow.lengths.empty()) return output;
    return graph_.op("Where", {is_real(flow), output, graph_.scalar(0)});
  }

 private:
  Flow read(const std::string& field) const {
    const auto found = given_.find(field);
    return found != given_.end() ? Flow{found->second.values, found->second.lengths} : Flow{.field = field};
  }

  Value values(Flow& flow, Type type, const std::vector<Extent>& inner) {
    if (!flow.values.empty()) return flow.values;
    std::vector<Extent> shape{flow.field == "input" ? "steps" : flow.field + "_steps", "batch"};
    for (const Extent& extent : inner) shape.push_back(extent);
    return flow.values = graph_.input(flow.field, type, shape);
  }

  Value features(Flow& flow, int width = 0) {
    return values(flow, float32, {width > 0 ? Extent(width) : Extent(flow.field + "_features")});
  }

  /// int32 [batch]
  Value lengths(Flow& flow) {
    if (!flow.lengths.empty()) return flow.lengths;
    if (!flow.field.empty()) return flow.lengths = lengths_input(graph_, flow.field);
    const Value shape = graph_.op("Shape", {flow.values});
    return graph_.cast(graph_.op("Expand", {graph_.pick(shape, {0}, 0), graph_.pick(shape, {1}, 0)}), int32);
  }

  /// int64 [batch, 1], to be compared with the steps' numbers [steps, 1, 1].
  Value ends(Flow& flow) { return graph_.unsqueeze(graph_.cast(lengths(flow), int64), {1}); }

  Value step_numbers(const Flow& flow) {
    const Value steps = graph_.op("Gather", {graph_.op("Shape", {flow.values}), graph_.integer(0)});
    return graph_.unsqueeze(graph_.op("Range", {graph_.integer(0), steps, graph_.integer(1)}), {1, 2});
  }

  /// bool [steps, batch, 1]
  Value is_real(Flow& flow) { return graph_.op("Less", {step_numbers(flow), ends(flow)}); }

  /// Padding may be NaN, so it is replaced rather than multiplied by 0.
  Value sum_where(const Value& condition, const Flow& flow) {
    return graph_.op("ReduceSum",
                     {graph_.op("Where", {condition, flow.values, graph_.scalar(0)}), graph_.integers({0})});
  }

  Value parameter(const Layer& layer, int index) {
    const Tensor value = context_.download(layer.parameters()[index].value);
    Integers shape;
    for (int axis = 0; axis < value.shape().rank(); ++axis) shape.push_back(value.shape()[axis]);
    return graph_.floats(value.values(), shape);
  }

  static Flow after(Flow flow, Value values, std::int64_t half = 0) {
    return {std::move(values), std::move(flow.lengths), std::move(flow.field), half};
  }

  Flow linear(const Linear& layer, Flow flow) {
    const Value product = graph_.op(
        "MatMul", {features(flow, layer.options().input), graph_.op("Transpose", {parameter(layer, 0)})});
    return after(std::move(flow), graph_.op("Add", {product, parameter(layer, 1)}));
  }

  Flow embedding(const Embedding& layer, Flow flow) {
    const Value ids = graph_.cast(values(flow, int32, {}), int64);
    const Value real = graph_.op("Squeeze", {is_real(flow), graph_.integers({2})});
    const Value valid_ids = graph_.op("Where", {real, ids, graph_.integer(0)});
    return after(std::move(flow), graph_.op("Gather", {parameter(layer, 0), valid_ids}));
  }

  Flow recurrent(const Recurrent& layer, Flow flow) {
    const Value input = features(flow, layer.options().input);
    const Value output = add_recurrent(graph_, context_, layer, input, lengths(flow));
    return after(std::move(flow), output, layer.options().bidirectional ? layer.output() / 2 : 0);
  }

  Flow final_state(Flow flow) {
    features(flow);
    Value last = graph_.op("Sub", {ends(flow), graph_.integer(1)});
    if (flow.half > 0) {  // the reverse direction ends at step 0
      Integers is_forward(2 * flow.half);
      std::fill_n(is_forward.begin(), flow.half, 1);
      last = graph_.op("Mul", {last, graph_.integers(is_forward)});
    }
    const Value is_last = graph_.op("Equal", {step_numbers(flow), last});
    return {sum_where(graph_.op("And", {is_last, is_real(flow)}), flow)};
  }

  Flow mean(Flow flow) {
    features(flow);
    const Value count = graph_.op("Max", {graph_.cast(ends(flow), float32), graph_.scalar(1)});
    return {graph_.op("Div", {sum_where(is_real(flow), flow), count})};
  }

  /// Each word becomes a sequence of its own. What padding holds is clipped to some letter, and unused.
  Flow spelling(const Spelling& layer, const std::string& path, Flow flow) {
    const Value letters = graph_.cast(values(flow, int32, {"longest_word"}), int64);
    const Value by_word = graph_.op("Transpose", {graph_.op("Flatten", {letters}, {{"axis", 2}})});
    const Value is_end = graph_.cast(graph_.op("Less", {by_word, graph_.integer(0)}), int64);
    const Value ends_so_far = graph_.op("CumSum", {is_end, graph_.integer(0)});
    const Value is_letter = graph_.cast(graph_.op("Equal", {ends_so_far, graph_.integer(0)}), int32);
    const Flow words{
        graph_.op("Clip", {by_word, graph_.integer(0), graph_.integer(layer.options().symbols - 1)}),
        graph_.op("ReduceSum", {is_letter, graph_.integers({0})}, {{"keepdims", 0}})};
    const Value shape = graph_.concat({graph_.pick(graph_.op("Shape", {letters}), {0, 1}, 0),
                                       graph_.integers({2LL * layer.options().hidden})},
                                      0);
    return after(std::move(flow), graph_.op("Reshape", {in_turn(layer, path, words).values, shape}));
  }

  static std::string path_of(const Layer& parent, const std::string& path, std::size_t child) {
    const std::string& name = parent.children()[child]->name();
    return concat(path, path.empty() ? "" : ".", name.empty() ? concat(child) : name);
  }

  Flow in_turn(const Layer& layer, const std::string& path, Flow flow) {
    for (std::size_t i = 0; i < layer.children().size(); ++i)
      flow = add(*layer.children()[i], path_of(layer, path, i), std::move(flow));
    return flow;
  }

  Flow side_by_side(const Layer& layer, const std::string& path, const Flow& flow) {
    Flow first;
    std::vector<Value> parts;
    bool any_reversed = false;
    for (std::size_t i = 0; i < layer.children().size(); ++i) {
      Flow part = add(*layer.children()[i], path_of(layer, path, i), flow);
      parts.push_back(features(part));
      any_reversed = any_reversed || part.half != 0;
      if (i == 0) first = std::move(part);
    }
    if (parts.empty()) refuse(path, "has no branches");
    return after(std::move(first), graph_.concat(parts, 2), any_reversed ? -1 : 0);
  }

  [[noreturn]] static void refuse(const std::string& path, std::string_view why) {
    throw InvalidArgument(concat("can't export to ONNX: layer ", path, ' ', why));
  }

  Flow add(const Layer& layer, const std::string& path, Flow flow) {
    if (dynamic_cast<const Sequential*>(&layer)) return in_turn(layer, path, std::move(flow));
    if (dynamic_cast<const Concat*>(&layer)) return side_by_side(layer, path, flow);
    if (dynamic_cast<const Dropout*>(&layer)) return flow;
    if (dynamic_cast<const MeanPool*>(&layer)) return mean(std::move(flow));
    if (const auto* typed = dynamic_cast<const Input*>(&layer)) return read(typed->options().field);
    if (const auto* typed = dynamic_cast<const Linear*>(&layer)) return linear(*typed, std::move(flow));
    if (const auto* typed = dynamic_cast<const Embedding*>(&layer)) return embedding(*typed, std::move(flow));
    if (const auto* typed = dynamic_cast<const Recurrent*>(&layer)) return recurrent(*typed, std::move(flow));
    if (const auto* typed = dynamic_cast<const Spelling*>(&layer))
      return spelling(*typed, path, std::move(flow));
    if (dynamic_cast<const FinalState*>(&layer)) {
      if (flow.half < 0) refuse(path, "follows a Concat of bidirectional layers; put one into each branch");
      return final_state(std::move(flow));
    }
    refuse(path,
           dynamic_cast<const Crf*>(&layer)
               ? "is a CRF, and ONNX has no operator for its best path; train without it, or export for torch"
               : "is a custom layer, whose code ONNX can't hold; export the weights for torch instead");
  }

  Graph& graph_;
  const Context& context_;
  const Fields& given_;
};

}  // namespace

Value add_layers(Graph& graph, const Model& model, const Fields& given) {
  return Translator(graph, model.context(), given).run(model.layers());
}

Value lengths_input(Graph& graph, const std::string& field) {
  return graph.input(field == "input" ? "lengths" : field + "_lengths", int32, {"batch"});
}

}  // namespace trainer::onnx
