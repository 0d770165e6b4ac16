#include "onnx/layers.hpp"

#include <trainer/detail/concat.hpp>

#include "internal/registry.hpp"

namespace trainer::onnx {

Flow Exporter::add(const Layer& layer, Flow flow) {
  const internal::LayerType* type = internal::Registry::get().find(layer);
  if (type == nullptr)
    refuse(layer, "is a custom layer, whose code ONNX can't hold; export the weights for torch instead");
  return type->to_onnx(layer, *this, std::move(flow));
}

Flow Exporter::in_turn(const Layer& layer, Flow flow) {
  for (const auto& child : layer.children()) flow = add(*child, std::move(flow));
  return flow;
}

void Exporter::refuse(const Layer& layer, std::string_view why) {
  throw InvalidArgument(detail::concat("can't export to ONNX: layer ", layer.path(), ' ', why));
}

Flow Exporter::read(const std::string& field) const {
  if (const auto output = outputs.find(field); output != outputs.end()) return output->second;
  const auto found = given.find(field);
  return found != given.end() ? found->second : Flow{.field = field};
}

Value Exporter::values(Flow& flow, Type type, const std::vector<Extent>& inner) {
  if (!flow.values.empty()) return flow.values;
  std::vector<Extent> shape{flow.field == "input" ? "steps" : flow.field + "_steps", "batch"};
  for (const Extent& extent : inner) shape.push_back(extent);
  return flow.values = graph.input(flow.field, type, shape);
}

Value Exporter::features(Flow& flow, int width) {
  return values(flow, float32, {width > 0 ? Extent(width) : Extent(flow.field + "_features")});
}

Value Exporter::lengths(Flow& flow) {
  if (!flow.lengths.empty()) return flow.lengths;
  if (!flow.field.empty()) return flow.lengths = lengths_input(graph, flow.field);
  const Value shape = graph.op("Shape", {flow.values});
  return graph.cast(graph.op("Expand", {graph.pick(shape, {0}, 0), graph.pick(shape, {1}, 0)}), int32);
}

Value Exporter::cleared(Flow& flow, int width) {
  Value all = features(flow, width);
  if (flow.field.empty() && flow.lengths.empty()) return all;
  return graph.op("Where", {is_real(flow), all, graph.scalar(0)});
}

Value Exporter::parameter(const Layer& layer, int index) {
  const Tensor value = download(layer, index);
  Integers shape;
  for (int axis = 0; axis < value.shape().rank(); ++axis) shape.push_back(value.shape()[axis]);
  return graph.floats(value.values(), shape);
}

Value lengths_input(Graph& graph, const std::string& field) {
  return graph.input(field == "input" ? "lengths" : field + "_lengths", int32, {"batch"});
}

}  // namespace trainer::onnx
