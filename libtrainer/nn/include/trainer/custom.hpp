#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include <trainer/layer.hpp>
#include <trainer/loss.hpp>

namespace trainer {

/// Where a custom layer's or loss's code runs.
enum class Execution {
  host,        ///< On host memory. On a GPU its tensors are copied down and up, and the step waits.
  device,      ///< On the context's memory and stream. The step runs outside graphs.
  capturable,  ///< As `device`, and it only queues work that depends on shapes and addresses alone, so a
               ///< graph may replay that work without calling it.
};

/// Gives a field of the batch, in the memory that the code runs on. Throws InvalidArgument if there is none.
using FieldReader = std::function<Sequences(std::string_view name)>;

/// The base of a user's layer, whose code is never called while a step is planned. Padding may hold anything,
/// and must stay out of the gradients of parameters. On a GPU, ragged sequences may have been padded further.
class TRAINER_API CustomLayer : public Layer {
 public:
  struct Forward {
    Sequences input;
    Tensor output;                   ///< To be written.
    std::vector<Tensor> parameters;  ///< In the order declared.
    bool training;
    Stream stream;
    FieldReader field{};
    Tensor output_lengths{};  ///< Only with output_steps(): int32 [batch], full, to be changed.
  };
  struct Backward {
    Sequences input;
    Tensor output;
    Tensor output_gradient;
    Tensor input_gradient;  ///< To be written.
    std::vector<Tensor> parameters;
    std::vector<Tensor> parameter_gradients;  ///< To be added to.
    Stream stream;
    FieldReader field{};
    Tensor output_lengths{};  ///< None if all are full.
  };

  Sequences forward(Pass& pass, const Sequences& input) final;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) final;

 protected:
  explicit CustomLayer(Execution execution = Execution::host) : execution_(execution) {}

  virtual int output_features(int input_features) const { return input_features; }
  /// For a layer that doesn't keep its input's steps and lengths.
  virtual std::optional<int> output_steps(int /*input_steps*/) const { return std::nullopt; }
  /// True if a sequence's result depends on the others. The batch is then never split: one that doesn't fit,
  /// or that ranks would share, is refused.
  virtual bool needs_whole_batch() const { return false; }
  virtual void compute(const Forward& forward) = 0;
  virtual void differentiate(const Backward& backward) = 0;

 private:
  Execution execution_;
};

/// The base of a user's loss. One that needs parameters declares them in a layer that it refers to, so that
/// they are trained and saved with the model.
class TRAINER_API CustomLoss : public Loss {
 public:
  struct Arguments {
    Sequences output;
    /// Of any shape and type, as transcripts need: check that it is what you expect, and mind its lengths.
    /// None if the batch has no such field.
    Sequences target;
    LossResult result;  ///< Zeros, to be filled in at the real steps; terms are [steps, batch, 3].
    Stream stream;
    FieldReader field{};
  };

  LossResult evaluate(Pass& pass, const Sequences& output) final;

 protected:
  explicit CustomLoss(Execution execution = Execution::host) : execution_(execution) {}

  /// True if a sequence's result depends on the others. The batch is then never split: one that doesn't fit,
  /// or that ranks would share, is refused.
  virtual bool needs_whole_batch() const { return false; }
  virtual void compute(const Arguments& arguments) = 0;

 private:
  Execution execution_;
};

}  // namespace trainer
