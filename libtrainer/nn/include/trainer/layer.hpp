#pragma once

#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <trainer/pass.hpp>

namespace trainer {

namespace internal {
class ModelState;
class StreamPlan;
struct LayerType;
struct PassState;
}  // namespace internal

/// How a parameter's first values are drawn.
struct Init {
  enum class Kind {
    constant,    ///< All equal to `scale`.
    uniform,     ///< Between -scale and scale.
    normal,      ///< With deviation `scale`.
    orthogonal,  ///< Each square block of rows, times `scale`.
  };

  Kind kind = Kind::constant;
  float scale = 0;
};

/// A named tensor that a layer owns. The tensors exist once the model is built.
struct Parameter {
  std::string name;  ///< Within its layer, as "weight_ih_l0".
  Shape shape;
  Init init;
  Tensor value;
  Tensor gradient;  ///< Of the summed loss. Backward adds to it and the optimizer clears it.
};

/// A step of a model, with an explicit backward pass. To write one, derive from CustomLayer.
class TRAINER_API Layer {
 public:
  Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  virtual Sequences forward(Pass& pass, const Sequences& input) = 0;
  /// Answers the layer's latest training forward in this pass that has had no backward yet, so a layer may
  /// run several times. Adds to the gradients of the parameters, and returns that of the input if it is
  /// wanted and there is one. For built-in layers and CustomLayer, a gradient that is "none" stands for
  /// zeros, in and out.
  virtual Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) = 0;

  /// Prefixes the names of the parameters, as in PyTorch. Without one, it is the layer's position.
  Layer& set_name(std::string name);
  const std::string& name() const { return name_; }
  /// Keeps the parameters of this layer, and of all within it, as they are. It may change between steps.
  Layer& set_frozen(bool frozen);
  bool frozen() const { return frozen_; }
  /// Whether this layer, or any within it, has a parameter that is not frozen.
  bool learns() const;
  /// The layer's place in a built model, such as "2.encoder", for messages and parameter names.
  const std::string& path() const { return path_; }

  const std::deque<Parameter>& parameters() const { return parameters_; }
  const std::vector<std::unique_ptr<Layer>>& children() const { return children_; }

 protected:
  /// For constructors. The reference stays valid for the layer's life.
  const Parameter& declare(std::string name, const Shape& shape, Init init);
  Layer& adopt(std::unique_ptr<Layer> child);
  /// Throws unless the layer belongs to a built model.
  internal::ModelState& model() const;

 private:
  friend class internal::ModelState;
  friend class internal::StreamPlan;
  friend struct internal::LayerType;
  friend struct internal::PassState;

  std::string name_;
  std::string path_;
  bool frozen_ = false;
  std::deque<Parameter> parameters_;
  std::vector<std::unique_ptr<Layer>> children_;
  internal::ModelState* model_ = nullptr;
};

namespace detail {

/// A layer that runs as its entry in the library's registry says.
class TRAINER_API BuiltInLayer : public Layer {
 public:
  Sequences forward(Pass& pass, const Sequences& input) final;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) final;
};

template <class Given>
class TRAINER_API LayerWith : public BuiltInLayer {
 public:
  using Options = Given;

  const Options& options() const { return options_; }

 protected:
  explicit LayerWith(Options options) : options_(std::move(options)) {}

 private:
  Options options_;
};

}  // namespace detail

}  // namespace trainer
