#pragma once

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

/// The base of a user's layer. It keeps its input's steps, batch and lengths, and may change the features.
/// Padding may hold anything, and must stay out of the gradients of parameters.
class TRAINER_API CustomLayer : public Layer {
 public:
  struct Forward {
    Sequences input;
    Tensor output;                   ///< To be written.
    std::vector<Tensor> parameters;  ///< In the order declared.
    bool training;
    Stream stream;
  };
  struct Backward {
    Sequences input;
    Tensor output;
    Tensor output_gradient;
    Tensor input_gradient;  ///< To be written.
    std::vector<Tensor> parameters;
    std::vector<Tensor> parameter_gradients;  ///< To be added to.
    Stream stream;
  };

  Sequences forward(Pass& pass, const Sequences& input) final;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) final;

 protected:
  explicit CustomLayer(Execution execution = Execution::host) : execution_(execution) {}

  virtual int output_features(int input_features) const { return input_features; }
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
    Sequences target;   ///< Of any shape and type, as transcripts need: check that it is what you expect.
    LossResult result;  ///< Zeros, to be filled in at the real steps; terms are [steps, batch, 3].
    Stream stream;
  };

  LossResult evaluate(Pass& pass, const Sequences& output) final;

 protected:
  explicit CustomLoss(Execution execution = Execution::host) : execution_(execution) {}

  virtual void compute(const Arguments& arguments) = 0;

 private:
  Execution execution_;
};

}  // namespace trainer
