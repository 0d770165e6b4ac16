#pragma once

#include <string>

#include <trainer/layer.hpp>

namespace trainer {

struct LinearOptions {
  int input = 0;
  int output = 0;
};
/// [steps, batch, input] to [steps, batch, output]. Parameters: weight [output, input], bias [output].
class TRAINER_API Linear final : public detail::LayerWith<LinearOptions> {
 public:
  explicit Linear(const Options& options);
};

struct EmbeddingOptions {
  int symbols = 0;
  int width = 0;
  float deviation = 0.1F;  ///< Of the first values.
  /// Has a step update only the rows that its batch uses, so that its cost doesn't grow with `symbols`. The
  /// others keep their values and moments, and don't decay. Like freezing, it is not saved with the model.
  bool sparse_updates = false;
};
/// Ids [steps, batch] to [steps, batch, width]. Parameter: weight [symbols, width].
class TRAINER_API Embedding final : public detail::LayerWith<EmbeddingOptions> {
 public:
  explicit Embedding(const Options& options);
};

struct DropoutOptions {
  float rate = 0.5F;
  bool per_sequence = false;  ///< One mask for all steps of a sequence.
};
/// In training, zeroes a share of the values and scales up the others.
class TRAINER_API Dropout final : public detail::LayerWith<DropoutOptions> {
 public:
  explicit Dropout(const Options& options);
};

struct ActivationOptions {
  enum class Kind { relu, tanh, sigmoid, gelu };
  Kind kind = Kind::relu;
};
/// A function of each value.
class TRAINER_API Activation final : public detail::LayerWith<ActivationOptions> {
 public:
  using Kind = ActivationOptions::Kind;

  explicit Activation(const Options& options);
};

struct LayerNormOptions {
  int width = 0;
  float epsilon = 1e-5F;  ///< Added to the variance.
};
/// Brings each step's features to mean 0 and variance 1, then scales and shifts them. Parameters: weight
/// [width], bias [width].
class TRAINER_API LayerNorm final : public detail::LayerWith<LayerNormOptions> {
 public:
  explicit LayerNorm(const Options& options);
};

struct Conv1dOptions {
  int input = 0;
  int output = 0;
  int kernel = 0;
  int stride = 1;
  int dilation = 1;
  /// Steps of zeros at both ends. With an odd kernel, dilation * (kernel / 2) keeps lengths.
  int padding = 0;
  bool causal = false;  ///< In place of `padding`: all the zeros come first, and no step sees a later one.
};
/// A convolution over steps, as torch.nn.Conv1d on each sequence alone. A length n becomes
/// (n + zeros - (kernel - 1) * dilation - 1) / stride + 1, or 0 if the sequence is empty or too short.
/// Parameters: weight [output, input, kernel], bias [output].
class TRAINER_API Conv1d final : public detail::LayerWith<Conv1dOptions> {
 public:
  explicit Conv1d(const Options& options);
};

struct SliceOptions {
  int first = 0;
  int count = 0;
};
/// `count` of the features, from `first` on.
class TRAINER_API Slice final : public detail::LayerWith<SliceOptions> {
 public:
  explicit Slice(const Options& options);
};

struct RepeatOptions {
  std::string field = "input";  ///< The field or Output whose steps and lengths the result takes,
  int steps = 0;                ///< unless this gives their number.
};
/// One value for each sequence, [1, batch, width], at every step.
class TRAINER_API Repeat final : public detail::LayerWith<RepeatOptions> {
 public:
  explicit Repeat(const Options& options);
};

/// Turns each sequence round within its own length.
class TRAINER_API Reverse final : public detail::BuiltInLayer {};

/// Each sequence's last real step, as [1, batch, width]; zeros for an empty sequence. After a bidirectional
/// layer, the reverse half comes from step 0, where that direction ends.
class TRAINER_API FinalState final : public detail::BuiltInLayer {};

/// The mean over each sequence's real steps, as [1, batch, width]; zeros for an empty sequence.
class TRAINER_API MeanPool final : public detail::BuiltInLayer {};

struct AttentionPoolOptions {
  int width = 0;
};
/// The mean over each sequence's real steps, weighted by the softmax of each step's features times a learnt
/// query, as [1, batch, width]. Parameter: query [width], which starts as zeros.
class TRAINER_API AttentionPool final : public detail::LayerWith<AttentionPoolOptions> {
 public:
  explicit AttentionPool(const Options& options);
};

struct SpellingOptions {
  int symbols = 256;
  int embedding = 32;
  int hidden = 64;
};
/// Reads each word's letters with a bidirectional LSTM: ids [steps, batch, letters], a word ended by -1 or
/// by the last column, to [steps, batch, 2 * hidden]. Its children are "embedding", "lstm" and "final".
class TRAINER_API Spelling final : public detail::LayerWith<SpellingOptions> {
 public:
  explicit Spelling(const Options& options);
};

}  // namespace trainer
