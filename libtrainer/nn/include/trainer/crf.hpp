#pragma once

#include <string>
#include <vector>

#include <trainer/layer.hpp>
#include <trainer/loss.hpp>

namespace trainer {

/// A linear-chain conditional random field over scores [steps, batch, tags]: a model's last layer, trained
/// with CrfLoss. In training it passes the scores on. Otherwise it gives the best path (Viterbi) as 1 for
/// each step's tag and 0 for the others. Parameters: transitions [from, to], start [tags], end [tags].
class TRAINER_API Crf final : public Layer {
 public:
  struct Options {
    int tags = 0;
    /// One per tag, or empty. Where "B-x" is among them, a path has "I-x" only after "B-x" or "I-x".
    std::vector<std::string> names{};
  };

  explicit Crf(Options options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
  Tensor allowed_;
};

/// The negative log-likelihood of int32 labels [steps, batch] under a Crf, which must outlive it. The mean is
/// per label. The label -1 stands for any tag.
class TRAINER_API CrfLoss final : public Loss {
 public:
  explicit CrfLoss(Crf& layer) : layer_(&layer) {}
  LossResult evaluate(Pass& pass, const Sequences& output) override;

 private:
  Crf* layer_;
};

}  // namespace trainer
