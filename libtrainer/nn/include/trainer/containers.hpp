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
class TRAINER_API Concat final : public Layer {
 public:
  Sequential& branch();

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;
};

/// Ignores its input and gives a field of the batch instead. It starts a branch of a Concat.
class TRAINER_API Input final : public Layer {
 public:
  struct Options {
    std::string field = "input";
  };

  explicit Input(Options options) : options_(std::move(options)) {}
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

}  // namespace trainer
