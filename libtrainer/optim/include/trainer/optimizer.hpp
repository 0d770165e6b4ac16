#pragma once

#include <trainer/error.hpp>

namespace trainer {

// The update rules are those of PyTorch's optimizers of the same names.

struct Sgd {
  double rate = 0.1;
  double momentum = 0;
  double weight_decay = 0;
};

struct Adam {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  ///< Added to the gradient.
};

struct AdamW {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;  ///< Applied to the weights directly.
};

namespace detail {

/// Any rule in Adam's terms; beta1 is SGD's momentum.
struct OptimizerSettings : Adam {
  enum class Kind { sgd, adam, adamw };
  Kind kind;
};

}  // namespace detail

/// Any of the above, checked.
class TRAINER_API Optimizer {
 public:
  Optimizer(const Sgd& options);
  Optimizer(const Adam& options);
  Optimizer(const AdamW& options);

  const detail::OptimizerSettings& state() const { return settings_; }

 private:
  explicit Optimizer(const detail::OptimizerSettings& settings);

  detail::OptimizerSettings settings_;
};

}  // namespace trainer
