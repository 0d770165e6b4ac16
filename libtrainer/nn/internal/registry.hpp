#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <typeinfo>
#include <variant>
#include <vector>

#include <trainer/containers.hpp>

namespace trainer::onnx {
class Exporter;
struct Flow;
}  // namespace trainer::onnx

namespace trainer::internal {

class StreamPlan;
struct Signal;

/// A member of an options struct, under its name in files. One that a file lacks keeps its default.
struct Option {
  std::string_view name;
  std::variant<bool*, int*, float*, std::string*, std::vector<std::string>*> value;
};
using OptionList = std::vector<Option>;
using OptionVisitor = std::function<void(const OptionList&)>;

/// All that files, the C interface, ONNX and streaming know of a built-in layer.
struct LayerType {
  std::string_view name;
  const std::type_info* type;
  bool is_container;  ///< The user gives it its children.
  void (*show_options)(const Layer& layer, const OptionVisitor& read);
  std::unique_ptr<Layer> (*make)(const OptionVisitor& fill);
  onnx::Flow (*to_onnx)(const Layer& layer, onnx::Exporter& exporter, onnx::Flow input);
  Signal (*to_stream)(const Layer& layer, StreamPlan& plan, Signal input);

  static void adopt(Layer& container, std::unique_ptr<Layer> child) { container.adopt(std::move(child)); }
};

/// The built-in layers. Each file NAME.cpp of layers/ adds its own in a function define_NAME.
struct Registry {
  static const Registry& get();

  /// Null for any other class, also one that is derived from a built-in layer.
  const LayerType* find(const Layer& layer) const;

  std::vector<LayerType> layers;
};

}  // namespace trainer::internal
