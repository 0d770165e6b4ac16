#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <variant>
#include <vector>

#include <trainer/loss.hpp>
#include <trainer/model.hpp>

namespace trainer::onnx {
class Exporter;
struct Flow;
}  // namespace trainer::onnx

namespace trainer::internal {

class StreamPlan;
struct Signal;

/// A member that is an enum, whose values files spell as these names.
struct Choice {
  std::span<const std::string_view> names;
  std::size_t index;
  std::function<void(std::size_t)> choose;
};

template <class Enum>
Choice choice_of(Enum& member, std::span<const std::string_view> names) {
  return {names, static_cast<std::size_t>(member),
          [&member](std::size_t index) { member = static_cast<Enum>(index); }};
}

/// A member of an options struct, under its name in files. One that a file lacks keeps its default.
struct Option {
  enum class Saved {
    always,
    /// For one that release 0.1's layer lacks, and that is empty or 0 by default. That release would ignore
    /// it, so the file gets format 2; other files, and the checkpoints' hashes of them, stay as they were.
    if_set,
    never,  ///< It says how to train, and not what the model computes.
  };

  std::string_view name;
  std::variant<bool*, int*, float*, std::string*, std::string_view*, std::vector<float>*,
               std::vector<std::string>*, Choice>
      value;
  Saved saved = Saved::always;
};
using OptionList = std::vector<Option>;
using OptionVisitor = std::function<void(const OptionList&)>;

/// All that passes, files, the C interface, ONNX and streaming know of a built-in layer.
struct LayerType {
  std::string_view name;
  const std::type_info* type;
  bool is_container;  ///< The user gives it its children.
  void (*show_options)(const Layer& layer, const OptionVisitor& read);
  std::unique_ptr<Layer> (*make)(const OptionVisitor& fill);
  /// Both null for a layer that overrides them.
  Sequences (*forward)(const Layer& layer, Pass& pass, const Sequences& input);
  Tensor (*backward)(const Layer& layer, Pass& pass, const Tensor& output_gradient,
                     bool wants_input_gradient);
  onnx::Flow (*to_onnx)(const Layer& layer, onnx::Exporter& exporter, onnx::Flow input);
  Signal (*to_stream)(const Layer& layer, StreamPlan& plan, Signal input);

  static void adopt(Layer& container, std::unique_ptr<Layer> child) { container.adopt(std::move(child)); }
};

/// A built-in loss, for callers that choose it by name.
struct LossType {
  std::string_view name;
  const std::type_info* type;
  std::shared_ptr<Loss> (*make)(const OptionVisitor& fill, const Model& model);
};

/// The built-in layers and losses. Each file NAME.cpp of layers/ and losses/ adds its own in a function
/// define_NAME.
struct Registry {
  static const Registry& get();

  /// Null for any other class, also one that is derived from a built-in layer.
  const LayerType* find(const Layer& layer) const;

  std::vector<LayerType> layers;
  std::vector<LossType> losses;
};

}  // namespace trainer::internal
