#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <trainer/pass.hpp>

namespace trainer {

struct LossResult {
  /// [steps, batch, 3], or [1, batch, 3] for a loss over whole sequences: the loss, the number of targets
  /// that it is the sum over, and how many of those were right. Zeros where there is no target.
  Tensor terms{};
  /// Of the summed loss, shaped as the output; only in training.
  Tensor gradient{};
};

/// Compares a model's output with the batch's field "target". The built-in losses leave out the steps past
/// the lengths of either. To write one, derive from CustomLoss.
class TRAINER_API Loss {
 public:
  virtual ~Loss() = default;
  virtual LossResult evaluate(Pass& pass, const Sequences& output) = 0;
  /// The ranks of a Group compare it, and refuse to train with losses that differ.
  virtual std::string options_as_text() const { return {}; }
};

/// Softmax cross-entropy of scores [steps, batch, classes] against int32 labels [steps, batch]. The label
/// -1 leaves a step out.
class TRAINER_API CrossEntropy final : public Loss {
 public:
  struct Options {
    std::vector<float> class_weights{};  ///< One per class, or empty. The mean is weighted by them.
  };

  CrossEntropy() = default;
  explicit CrossEntropy(Options options);
  LossResult evaluate(Pass& pass, const Sequences& output) override;
  std::string options_as_text() const override;

 private:
  Options options_;
  Tensor class_weights_;
};

/// Squared error against float targets of the output's shape. A NaN target is left out.
class TRAINER_API MeanSquaredError final : public Loss {
 public:
  LossResult evaluate(Pass& pass, const Sequences& output) override;
};

/// The L1 loss, against such targets.
class TRAINER_API MeanAbsoluteError final : public Loss {
 public:
  LossResult evaluate(Pass& pass, const Sequences& output) override;
};

/// Half the squared error up to `delta`, and linear beyond, against such targets.
class TRAINER_API HuberLoss final : public Loss {
 public:
  struct Options {
    float delta = 1;
  };

  HuberLoss() = default;
  explicit HuberLoss(Options options);
  LossResult evaluate(Pass& pass, const Sequences& output) override;
  std::string options_as_text() const override;

 private:
  Options options_;
};

/// Of scores before any sigmoid, against such targets from 0 to 1. Any other target gives a NaN loss.
class TRAINER_API BinaryCrossEntropy final : public Loss {
 public:
  LossResult evaluate(Pass& pass, const Sequences& output) override;
};

/// The squared error of all such targets of a batch over the sum of their squares, which is its count.
class TRAINER_API ErrorToSignal final : public Loss {
 public:
  LossResult evaluate(Pass& pass, const Sequences& output) override;
};

/// The pinball loss of outputs [steps, batch, features * quantiles] against float targets [steps, batch,
/// features]: output f * quantiles + q estimates quantile q of feature f. A NaN target is left out.
class TRAINER_API QuantileLoss final : public Loss {
 public:
  struct Options {
    std::vector<float> quantiles{0.5F};  ///< Up to 128, each above 0 and below 1.
  };

  QuantileLoss() = default;
  explicit QuantileLoss(Options options);
  LossResult evaluate(Pass& pass, const Sequences& output) override;
  std::string options_as_text() const override;

 private:
  Options options_;
};

/// A loss with a weight for each step or sequence, from a field: float [steps, batch, 1] or [batch, 1]. A
/// loss over whole sequences takes only the second. The mean is over the weights' magnitudes, so they may be
/// signed, as a policy's advantages are.
class TRAINER_API Weighted final : public Loss {
 public:
  explicit Weighted(std::shared_ptr<Loss> loss, std::string field = "weights");
  template <std::derived_from<Loss> L>
    requires(!std::same_as<L, Weighted>)
  explicit Weighted(L loss, std::string field = "weights")
      : Weighted(std::make_shared<L>(std::move(loss)), std::move(field)) {}
  LossResult evaluate(Pass& pass, const Sequences& output) override;
  std::string options_as_text() const override;

 private:
  std::shared_ptr<Loss> loss_;
  std::string field_;
};

struct HeadOptions {
  std::string output{};           ///< The name of an Output; empty for the model's own.
  std::string target = "target";  ///< The field that the head's loss takes as its target.
  float weight = 1;
};

/// The weighted sum of several losses' means, each over its own targets in the whole batch. Its terms are
/// [1, batch, 3]: each sequence counts once, and the accuracy is the first head's. In training each loss is
/// evaluated twice, first for its count; and a Trainer that splits a batch first runs the parts forward for
/// that.
class TRAINER_API Heads final : public Loss {
 public:
  Heads& add(std::shared_ptr<Loss> loss, HeadOptions options = {});
  template <std::derived_from<Loss> L>
  Heads& add(L loss, HeadOptions options = {}) {
    return add(std::make_shared<L>(std::move(loss)), std::move(options));
  }
  std::size_t size() const { return heads_.size(); }
  LossResult evaluate(Pass& pass, const Sequences& output) override;
  std::string options_as_text() const override;

 private:
  std::vector<std::pair<std::shared_ptr<Loss>, HeadOptions>> heads_;
};

}  // namespace trainer
