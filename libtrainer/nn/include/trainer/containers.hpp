#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <trainer/layer.hpp>

namespace trainer {

/// Layers one after another.
class TRAINER_API Sequential : public Layer {
 public:
  template <std::derived_from<Layer> L, class... Arguments>
  L& add(Arguments&&... arguments) {
    return static_cast<L&>(adopt(std::make_unique<L>(std::forward<Arguments>(arguments)...)));
  }
  /// Lets the options be written in braces.
  template <std::derived_from<Layer> L>
  L& add(typename L::Options&& options) {
    return static_cast<L&>(adopt(std::make_unique<L>(std::move(options))));
  }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;
};

/// Gives its input to each branch and joins their features. The lengths are the first branch's.
class TRAINER_API Concat final : public detail::BuiltInLayer {
 public:
  Sequential& branch();
};

/// Gives its input to each branch and adds their results. The lengths are the first branch's. A branch
/// without layers gives the input itself.
class TRAINER_API Sum final : public detail::BuiltInLayer {
 public:
  Sequential& branch();
};

/// Layers one after another, plus their input.
class TRAINER_API Residual final : public Sequential {
 public:
  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;
};

struct OutputOptions {
  std::string field{};
};
/// Passes its input on, and gives it a name. Later layers, the heads of a loss and Model::predict_all find it
/// under that name, and gradients flow back from all of them. It hides a field of the batch of the same name.
class TRAINER_API Output final : public detail::LayerWith<OutputOptions> {
 public:
  explicit Output(const Options& options);
};

struct InputOptions {
  std::string field = "input";
};
/// Ignores its input, and gives a field of the batch or an earlier Output instead.
class TRAINER_API Input final : public detail::LayerWith<InputOptions> {
 public:
  explicit Input(Options options) : LayerWith(std::move(options)) {}
};

}  // namespace trainer
