#pragma once

#include <trainer/layer.hpp>

namespace trainer {

/// [steps, batch, input] to [steps, batch, output]. Parameters: weight [output, input], bias [output].
class TRAINER_API Linear final : public Layer {
 public:
  struct Options {
    int input = 0;
    int output = 0;
  };

  explicit Linear(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// Ids [steps, batch] to [steps, batch, width]. Parameter: weight [symbols, width].
class TRAINER_API Embedding final : public Layer {
 public:
  struct Options {
    int symbols = 0;
    int width = 0;
    float deviation = 0.1F;  ///< Of the first values.
  };

  explicit Embedding(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// In training, zeroes a share of the values and scales up the others.
class TRAINER_API Dropout final : public Layer {
 public:
  struct Options {
    float rate = 0.5F;
    bool per_sequence = false;  ///< One mask for all steps of a sequence.
  };

  explicit Dropout(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// Each sequence's last real step, as [1, batch, width]; zeros for an empty sequence. After a bidirectional
/// layer, the reverse half comes from step 0, where that direction ends.
class TRAINER_API FinalState final : public Layer {
 public:
  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;
};

/// The mean over each sequence's real steps, as [1, batch, width]; zeros for an empty sequence.
class TRAINER_API MeanPool final : public Layer {
 public:
  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;
};

/// Reads each word's letters with a bidirectional LSTM: ids [steps, batch, letters], a word ended by -1 or
/// by the last column, to [steps, batch, 2 * hidden]. Its children are "embedding", "lstm" and "final".
class TRAINER_API Spelling final : public Layer {
 public:
  struct Options {
    int symbols = 256;
    int embedding = 32;
    int hidden = 64;
  };

  explicit Spelling(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

}  // namespace trainer
