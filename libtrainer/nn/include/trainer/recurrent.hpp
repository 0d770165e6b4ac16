#pragma once

#include <memory>
#include <string_view>

#include <trainer/layer.hpp>

namespace trainer {

namespace internal {
enum class Cell;
struct RecurrentWork;
}  // namespace internal

/// A layer keeps its own copies of the names.
struct RecurrentOptions {
  int input = 0;
  int hidden = 0;
  int layers = 1;
  bool bidirectional = false;
  /// On the output of every layer, the last one too. Final states are not dropped.
  float dropout = 0;
  bool dropout_per_sequence = false;  ///< One mask for all steps of a sequence.
  float weight_dropout = 0;           ///< On the recurrent weights, drawn once a step.
  int projection = 0;                 ///< LSTM only: the width of h, less than `hidden`; 0 for none.
  /// Carries the state of this many sequences from batch to batch: sequence b goes on where sequence b of
  /// the last batch in the same Mode ended, unless the batch's int32 field "restart" is not 0 for it. No
  /// gradient flows between batches. One-way layers only.
  int carried_sequences = 0;
  bool orthogonal = false;  ///< Starts each gate's recurrent matrix orthogonal instead of uniform.
  /// The name of a field, int32 [steps, batch]. Where it is not 0, the sequence starts anew from zeros at
  /// that step, in every layer and direction, as if its pieces ran apart.
  std::string_view resets{};
  /// The name of a field or an earlier Output, float [1, batch, state_size()], that holds the first state:
  /// the h of each layer and direction, and then the c of each. Without it, that is zeros.
  std::string_view initial_state{};
  /// Gives the last state, in the same form, as an Output of this name.
  std::string_view final_state{};
  /// Training keeps the state of only some steps, and computes the others again in backward: less memory, for
  /// more time. Not saved in files.
  bool recompute = false;
};

/// [layers * directions, batch, width], in the context's memory. A GRU has no c. "None" stands for zeros.
struct RecurrentState {
  Tensor h{};
  Tensor c{};
};

/// What Lstm and Gru share: [steps, batch, input] to [steps, batch, directions * width of h], with the
/// equations, parameter names and gate order of PyTorch.
class TRAINER_API Recurrent : public Layer {
 public:
  using Options = RecurrentOptions;

  ~Recurrent() override;
  const Options& options() const { return options_; }
  /// The number of features that it gives.
  int output() const;
  /// The floats of one sequence's state.
  int state_size() const;

  Sequences forward(Pass& pass, const Sequences& input) override;
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) override;

  /// With explicit states, in place of those that the options name or carry. `final_state` may be null.
  Sequences forward(Pass& pass, const Sequences& input, const RecurrentState& initial_state,
                    RecurrentState* final_state);
  /// `final_gradient` needs a forward that gave the final state. `initial_gradient` may be null, and
  /// receives a tensor for each that the initial state had.
  Tensor backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient,
                  const RecurrentState& final_gradient, RecurrentState* initial_gradient);

  internal::RecurrentWork& work() const { return *work_; }

 private:
  friend class Lstm;
  friend class Gru;

  Recurrent(const Options& options, internal::Cell cell);

  Options options_;
  std::unique_ptr<internal::RecurrentWork> work_;
};

class TRAINER_API Lstm final : public Recurrent {
 public:
  explicit Lstm(const Options& options);
};

class TRAINER_API Gru final : public Recurrent {
 public:
  explicit Gru(const Options& options);
};

}  // namespace trainer
