#pragma once

#include <string>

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
    /// Has a step update only the rows that its batch uses, so that its cost doesn't grow with `symbols`. The
    /// others keep their values and moments, and don't decay. Like freezing, it is not saved with the model.
    bool sparse_updates = false;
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

/// A function of each value.
class TRAINER_API Activation final : public Layer {
 public:
  enum class Kind { relu, tanh, sigmoid, gelu };
  struct Options {
    Kind kind = Kind::relu;
  };

  explicit Activation(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// Brings each step's features to mean 0 and variance 1, then scales and shifts them. Parameters: weight
/// [width], bias [width].
class TRAINER_API LayerNorm final : public Layer {
 public:
  struct Options {
    int width = 0;
    float epsilon = 1e-5F;  ///< Added to the variance.
  };

  explicit LayerNorm(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// A convolution over steps, as torch.nn.Conv1d on each sequence alone. A length n becomes
/// (n + zeros - (kernel - 1) * dilation - 1) / stride + 1, or 0 if the sequence is empty or too short.
/// Parameters: weight [output, input, kernel], bias [output].
class TRAINER_API Conv1d final : public Layer {
 public:
  struct Options {
    int input = 0;
    int output = 0;
    int kernel = 0;
    int stride = 1;
    int dilation = 1;
    int padding =
        0;  ///< Steps of zeros at both ends. With an odd kernel, dilation * (kernel / 2) keeps lengths.
    bool causal = false;  ///< In place of `padding`: all the zeros come first, and no step sees a later one.
  };

  explicit Conv1d(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// `count` of the features, from `first` on.
class TRAINER_API Slice final : public Layer {
 public:
  struct Options {
    int first = 0;
    int count = 0;
  };

  explicit Slice(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// One value for each sequence, [1, batch, width], at every step.
class TRAINER_API Repeat final : public Layer {
 public:
  struct Options {
    std::string field = "input";  ///< The field or Output whose steps and lengths the result takes,
    int steps = 0;                ///< unless this gives their number.
  };

  explicit Repeat(Options options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
};

/// Turns each sequence round within its own length.
class TRAINER_API Reverse final : public Layer {
 public:
  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;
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

/// The mean over each sequence's real steps, weighted by the softmax of each step's features times a learnt
/// query, as [1, batch, width]. Parameter: query [width], which starts as zeros.
class TRAINER_API AttentionPool final : public Layer {
 public:
  struct Options {
    int width = 0;
  };

  explicit AttentionPool(const Options& options);
  const Options& options() const { return options_; }

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

 private:
  Options options_;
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
