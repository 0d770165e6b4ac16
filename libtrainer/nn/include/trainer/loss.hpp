#pragma once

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

/// Compares a model's output with the batch's field "target". To write one, derive from CustomLoss.
class TRAINER_API Loss {
 public:
  virtual ~Loss() = default;
  virtual LossResult evaluate(Pass& pass, const Sequences& output) = 0;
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

 private:
  Options options_;
  Tensor class_weights_;
};

/// Squared error against float targets of the output's shape. A NaN target is left out.
class TRAINER_API MeanSquaredError final : public Loss {
 public:
  LossResult evaluate(Pass& pass, const Sequences& output) override;
};

}  // namespace trainer
