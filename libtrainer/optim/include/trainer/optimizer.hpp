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

/// Any of the above, checked.
class TRAINER_API Optimizer {
 public:
  enum class Kind { sgd, adam, adamw };

  Optimizer(const Sgd& options);
  Optimizer(const Adam& options);
  Optimizer(const AdamW& options);

  Kind kind() const { return kind_; }
  /// The settings in Adam's terms; beta1 is SGD's momentum.
  const Adam& settings() const { return settings_; }

 private:
  Optimizer(Kind kind, const Adam& settings);

  Kind kind_;
  Adam settings_;
};

}  // namespace trainer
