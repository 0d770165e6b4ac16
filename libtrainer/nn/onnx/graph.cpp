#include "onnx/graph.hpp"

#include <bit>
#include <utility>

#include <protozero/pbf_writer.hpp>
#include <trainer/context.hpp>
#include <trainer/detail/messages.hpp>

namespace trainer::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they lie in memory");

constexpr int ir_version = 7;
constexpr int operator_set = 13;

using Message = protozero::pbf_writer;

// The numbers of fields are those of onnx.proto.
enum GraphField {
  graph_node = 1,
  graph_name = 2,
  graph_initializer = 5,
  graph_input = 11,
  graph_output = 12
};

void write_attribute(Message message, const Attribute& attribute) {
  enum Field { name = 1, integer = 3, text = 4, integers = 8, type = 20 };
  constexpr int types[] = {2, 3, 7};  // in the order of Attribute::value
  message.add_string(name, std::string(attribute.name));
  message.add_enum(type, types[attribute.value.index()]);
  if (const auto* value = std::get_if<std::int64_t>(&attribute.value)) message.add_int64(integer, *value);
  if (const auto* value = std::get_if<std::string_view>(&attribute.value))
    message.add_string(text, std::string(*value));
  if (const auto* values = std::get_if<Integers>(&attribute.value))
    message.add_packed_int64(integers, values->begin(), values->end());
}

void write_value_info(std::string& graph, GraphField role, const Value& value, Type element,
                      const std::vector<Extent>& extents) {
  enum Field { name = 1, type = 2, tensor_type = 1, elem_type = 1, shape = 2, dim = 1, fixed = 1, free = 2 };
  Message all(graph), info(all, role);
  info.add_string(name, value);
  Message any_type(info, type), tensor(any_type, tensor_type);
  tensor.add_int64(elem_type, element);
  Message dims(tensor, shape);
  for (const Extent& extent : extents) {
    const auto* size = std::get_if<std::int64_t>(&extent);
    Message one(dims, dim);
    size != nullptr ? one.add_int64(fixed, *size) : one.add_string(free, std::get<std::string>(extent));
  }
}

void require_room(std::size_t bytes) {
  require(std::in_range<std::int32_t>(bytes), "the model takes ", bytes >> 20U,
          " MiB or more, and an ONNX file holds 2 GiB; export it for torch instead");
}

}  // namespace

Value Graph::input(const std::string& name, Type type, const std::vector<Extent>& shape) {
  const auto [entry, is_new] = inputs_.emplace(name, type);
  require(entry->second == type && name != "output", "the field \"", name,
          "\" would have two meanings in the ONNX graph; ", "give the Input layer another");
  if (is_new) write_value_info(graph_, graph_input, name, type, shape);
  return name;
}

void Graph::output(const Value& value, const std::string& name, const std::string& features) {
  require(!has_input(name), "\"", name,
          "\" would be both an input and an output of the ONNX graph; give the output another name");
  node("Identity", {value}, {name}, {});
  write_value_info(graph_, graph_output, name, float32, {name + "_steps", "batch", features});
}

Value Graph::constant(Type type, const Integers& shape, std::span<const std::byte> elements) {
  enum Field { dims = 1, data_type = 2, name = 8, raw_data = 9 };
  Value value = detail::concat("/constant_", values_++);
  require_room(graph_.size() + elements.size());
  Message all(graph_), tensor(all, graph_initializer);
  tensor.add_packed_int64(dims, shape.begin(), shape.end());
  tensor.add_int64(data_type, type);
  tensor.add_string(name, value);
  tensor.add_bytes(raw_data, reinterpret_cast<const char*>(elements.data()), elements.size());
  return value;
}

Value Graph::floats(std::span<const float> values, const Integers& shape) {
  return constant(float32, shape, std::as_bytes(values));
}

Value Graph::doubles(std::span<const double> values) {
  return constant(float64, {std::ssize(values)}, std::as_bytes(values));
}

Value Graph::integers(const Integers& values) {
  return constant(int64, {std::ssize(values)}, std::as_bytes(std::span(values)));
}

Value Graph::integer(std::int64_t value) { return constant(int64, {}, std::as_bytes(std::span(&value, 1))); }

void Graph::node(std::string_view type, const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                 const std::vector<Attribute>& attributes) {
  enum Field { input_names = 1, output_names = 2, op_type = 4, attribute = 5 };
  Message all(graph_), node(all, graph_node);
  for (const Value& input : inputs) node.add_string(input_names, input);
  for (const Value& output : outputs) node.add_string(output_names, output);
  node.add_string(op_type, std::string(type));
  for (const Attribute& each : attributes) write_attribute({node, attribute}, each);
}

Value Graph::op(std::string_view type, const std::vector<Value>& inputs,
                const std::vector<Attribute>& attributes) {
  return op(type, inputs, attributes, 1)[0];
}

std::vector<Value> Graph::op(std::string_view type, const std::vector<Value>& inputs,
                             const std::vector<Attribute>& attributes, int count) {
  std::vector<Value> outputs(count);
  for (Value& output : outputs) output = detail::concat('/', type, '_', values_++);
  node(type, inputs, outputs, attributes);
  return outputs;
}

std::string Graph::serialise(const std::map<std::string, std::string, std::less<>>& metadata) const {
  enum Field { ir = 1, producer = 2, producer_version = 3, graph = 7, opset_import = 8, metadata_props = 14 };
  enum InnerField { opset_version = 2, entry_key = 1, entry_value = 2 };
  std::string bytes, named = graph_;
  Message(named).add_string(graph_name, "model");
  Message model(bytes);
  model.add_int64(ir, ir_version);
  model.add_string(producer, "libtrainer");
  model.add_string(producer_version, std::string(version()));
  Message(model, opset_import).add_int64(opset_version, operator_set);
  model.add_message(graph, named);
  for (const auto& [key, value] : metadata) {
    Message entry(model, metadata_props);
    entry.add_string(entry_key, key);
    entry.add_string(entry_value, value);
  }
  require_room(bytes.size());
  return bytes;
}

}  // namespace trainer::onnx
