#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace trainer::onnx {

/// The name of a tensor in the graph.
using Value = std::string;
using Integers = std::vector<std::int64_t>;

/// Element types under ONNX's numbers.
enum Type : std::int64_t { float32 = 1, int32 = 6, int64 = 7, float64 = 11 };

/// A fixed extent, or the name of a free one.
using Extent = std::variant<std::int64_t, std::string>;

struct Attribute {
  std::string_view name;
  std::variant<std::int64_t, std::string_view, Integers> value;
};

/// Writes a graph of operator set 13.
class Graph {
 public:
  /// Declares the input unless it is there already.
  Value input(const std::string& name, Type type, const std::vector<Extent>& shape);
  bool has_input(const std::string& name) const { return inputs_.contains(name); }
  /// Gives a float tensor [steps, batch, features] under that name. `features` names its last extent.
  void output(const Value& value, const std::string& name, const std::string& features);

  Value floats(std::span<const float> values, const Integers& shape);
  Value doubles(std::span<const double> values);
  Value integers(const Integers& values);
  Value scalar(float value) { return floats({&value, 1}, {}); }
  Value integer(std::int64_t value);

  /// Adds a node and returns its first output.
  Value op(std::string_view type, const std::vector<Value>& inputs,
           const std::vector<Attribute>& attributes = {});
  /// The same with `count` outputs.
  std::vector<Value> op(std::string_view type, const std::vector<Value>& inputs,
                        const std::vector<Attribute>& attributes, int count);
  Value cast(const Value& value, Type type) { return op("Cast", {value}, {{"to", type}}); }
  Value unsqueeze(const Value& value, const Integers& axes) {
    return op("Unsqueeze", {value, integers(axes)});
  }
  Value concat(const std::vector<Value>& values, std::int64_t axis) {
    return op("Concat", values, {{"axis", axis}});
  }
  Value transpose(const Value& value, const Integers& axes) {
    return op("Transpose", {value}, {{"perm", axes}});
  }
  /// The axis stays, with extent 1.
  Value sum(const Value& value, std::int64_t axis) { return op("ReduceSum", {value, integers({axis})}); }
  Value extent(const Value& value, std::int64_t axis) {
    return op("Gather", {op("Shape", {value}), integer(axis)});
  }
  /// int64 [count], from 0.
  Value range(const Value& count) { return op("Range", {integer(0), count, integer(1)}); }
  Value slice(const Value& value, std::int64_t first, std::int64_t count, std::int64_t axis) {
    return op("Slice", {value, integers({first}), integers({first + count}), integers({axis})});
  }
  /// Those entries of an axis.
  Value pick(const Value& value, const Integers& entries, std::int64_t axis) {
    return op("Gather", {value, integers(entries)}, {{"axis", axis}});
  }

  /// The file's contents. Throws InvalidArgument beyond the format's limit of 2 GiB.
  std::string serialise(const std::map<std::string, std::string, std::less<>>& metadata) const;

 private:
  Value constant(Type type, const Integers& shape, std::span<const std::byte> elements);
  void node(std::string_view type, const std::vector<Value>& inputs, const std::vector<Value>& outputs,
            const std::vector<Attribute>& attributes);

  std::string graph_;  // the fields of a GraphProto so far
  std::map<std::string, Type> inputs_;
  int values_ = 0;
};

}  // namespace trainer::onnx
