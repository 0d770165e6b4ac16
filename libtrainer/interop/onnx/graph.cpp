#include "onnx/graph.hpp"

#include <bit>
#include <limits>

#include <trainer/context.hpp>
#include <trainer/detail/concat.hpp>

namespace trainer::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they lie in memory");

constexpr int ir_version = 7;
constexpr int operator_set = 13;

// A message is its fields one after another. The numbers below are those of onnx.proto.

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string field(unsigned number, std::int64_t value) { return varint(number << 3U) + varint(value); }

std::string field(unsigned number, std::string_view bytes) {
  return (varint(number << 3U | 2U) + varint(bytes.size())).append(bytes);
}

template <class T>
std::string repeated(unsigned number, const std::vector<T>& values) {
  std::string bytes;
  for (const T& value : values) bytes += field(number, value);
  return bytes;
}

std::string attribute_proto(const Attribute& attribute) {
  enum Field { name = 1, integer = 3, text = 4, integers = 8, type = 20 };
  enum Kind { one_integer = 2, one_text = 3, many_integers = 7 };
  const std::string named = field(name, attribute.name);
  if (const auto* value = std::get_if<std::int64_t>(&attribute.value))
    return named + field(integer, *value) + field(type, one_integer);
  if (const auto* value = std::get_if<std::string_view>(&attribute.value))
    return named + field(text, *value) + field(type, one_text);
  return named + repeated(integers, std::get<Integers>(attribute.value)) + field(type, many_integers);
}

std::string value_info_proto(const Value& value, Type element, const std::vector<Extent>& extents) {
  enum Field { name = 1, type = 2, tensor_type = 1, elem_type = 1, shape = 2, dim = 1, fixed = 1, free = 2 };
  std::string dims;
  for (const Extent& extent : extents) {
    const auto* size = std::get_if<std::int64_t>(&extent);
    dims += field(dim, size != nullptr ? field(fixed, *size) : field(free, std::get<std::string>(extent)));
  }
  return field(name, value) + field(type, field(tensor_type, field(elem_type, element) + field(shape, dims)));
}

enum GraphField {
  graph_node = 1,
  graph_name = 2,
  graph_initializer = 5,
  graph_input = 11,
  graph_output = 12
};

}  // namespace

Value Graph::input(const std::string& name, Type type, const std::vector<Extent>& shape) {
  const auto [entry, is_new] = inputs_.emplace(name, type);
  if (entry->second != type || name == "output") {
    throw InvalidArgument(detail::concat("the field \"", name,
                                         "\" would have two meanings in the ONNX graph; ",
                                         "give the Input layer another"));
  }
  if (is_new) graph_ += field(graph_input, value_info_proto(name, type, shape));
  return name;
}

void Graph::output(const Value& value) {
  node("Identity", {value}, "output", {});
  graph_ += field(graph_output, value_info_proto("output", float32, {"output_steps", "batch", "outputs"}));
}

Value Graph::constant(Type type, const Integers& shape, std::span<const std::byte> elements) {
  enum Field { dims = 1, data_type = 2, name = 8, raw_data = 9 };
  Value value = detail::concat("/constant_", values_++);
  const std::string_view bytes(reinterpret_cast<const char*>(elements.data()), elements.size());
  graph_ += field(graph_initializer, repeated(dims, shape) + field(data_type, type) + field(name, value) +
                                         field(raw_data, bytes));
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

void Graph::node(std::string_view type, const std::vector<Value>& inputs, const Value& output,
                 const std::vector<Attribute>& attributes) {
  enum Field { input_names = 1, output_names = 2, op_type = 4, attribute = 5 };
  std::string bytes = repeated(input_names, inputs) + field(output_names, output) + field(op_type, type);
  for (const Attribute& each : attributes) bytes += field(attribute, attribute_proto(each));
  graph_ += field(graph_node, bytes);
}

Value Graph::op(std::string_view type, const std::vector<Value>& inputs,
                const std::vector<Attribute>& attributes) {
  Value value = detail::concat('/', type, '_', values_++);
  node(type, inputs, value, attributes);
  return value;
}

std::string Graph::serialise(const std::map<std::string, std::string, std::less<>>& metadata) const {
  enum Field { ir = 1, producer = 2, producer_version = 3, graph = 7, opset_import = 8, metadata_props = 14 };
  enum InnerField { opset_version = 2, entry_key = 1, entry_value = 2 };
  std::string model = field(ir, ir_version) + field(producer, "libtrainer") +
                      field(producer_version, version()) +
                      field(opset_import, field(opset_version, operator_set)) +
                      field(graph, graph_ + field(graph_name, "model"));
  for (const auto& [key, value] : metadata)
    model += field(metadata_props, field(entry_key, key) + field(entry_value, value));
  if (model.size() > static_cast<std::size_t>(std::numeric_limits<std::int32_t>::max())) {
    throw InvalidArgument(detail::concat("the model takes ", detail::format_bytes(model.size()),
                                         ", and an ONNX file holds 2 GiB; export it for torch instead"));
  }
  return model;
}

}  // namespace trainer::onnx
