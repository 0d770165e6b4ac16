#pragma once

#include <map>
#include <string>

#include <trainer/model.hpp>

#include "onnx/graph.hpp"

namespace trainer::onnx {

/// Sequences between two layers. Only the layer that reads a field knows its type, and whether its lengths
/// matter, so the graph's inputs are declared as late as that.
struct Flow {
  Value values;       ///< Empty while they are still those of `field`.
  Value lengths;      ///< Empty while they are still those of `field`, or if all sequences are full.
  std::string field;  ///< Empty once nothing more is to come from it.
  int reversed = 0;   ///< As PassState::reversed.
  int forwards = 0;   ///< The features before those, if there are any of those.

  /// Other values on the same steps.
  Flow with(Value other, int backwards = 0) const {
    return {std::move(other), lengths, field, backwards, forwards};
  }
};

/// What the ONNX forms of the layers share.
class Exporter {
 public:
  Exporter(Graph& into, const Context& context) : graph(into), context_(context) {}

  Flow add(const Layer& layer, Flow flow);
  /// The layer's children one after another.
  Flow in_turn(const Layer& layer, Flow flow);
  [[noreturn]] static void refuse(const Layer& layer, std::string_view why);

  /// An earlier Output, or a field. One that is not `given` becomes an input of the graph.
  Flow read(const std::string& field) const;
  /// `inner` are the extents after steps and batch.
  Value values(Flow& flow, Type type, const std::vector<Extent>& inner);
  Value features(Flow& flow, int width = 0);
  /// int32 [batch]
  Value lengths(Flow& flow);
  /// The same as int64 [batch, 1], to be compared with the steps' numbers [steps, 1, 1].
  Value ends(Flow& flow) { return graph.unsqueeze(graph.cast(lengths(flow), int64), {1}); }
  Value step_numbers(const Flow& flow) {
    return graph.unsqueeze(graph.range(graph.extent(flow.values, 0)), {1, 2});
  }
  /// bool [steps, batch, 1]
  Value is_real(Flow& flow) { return graph.op("Less", {step_numbers(flow), ends(flow)}); }
  /// The features with zeros in the padding, which may be NaN and so is replaced rather than multiplied by 0.
  Value cleared(Flow& flow, int width = 0);
  Tensor download(const Layer& layer, int index) const {
    return context_.download(layer.parameters()[index].value);
  }
  Value parameter(const Layer& layer, int index);

  Graph& graph;
  std::map<std::string, Flow> given;    ///< Fields of the batch that the graph computes itself.
  std::map<std::string, Flow> outputs;  ///< Those with names.

 private:
  const Context& context_;
};

/// The graph's input for the lengths of a field: "lengths" for "input", and else as "title_lengths".
Value lengths_input(Graph& graph, const std::string& field);

}  // namespace trainer::onnx
