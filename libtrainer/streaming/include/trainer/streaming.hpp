#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <trainer/model.hpp>

namespace trainer {

namespace internal {
class StreamingState;
}

struct StreamingOptions {
  /// The fields that lie side by side in a step's input, each with its number of features. Without any, a
  /// step is the field "input", as wide as the first layer with weights says.
  std::vector<std::pair<std::string, int>> fields{};
};

/// A copy of a one-way model's weights, laid out for the CPU to run a step at a time. Copies refer to the
/// same weights, need neither the model nor its context, and may be used from any number of threads at once.
///
/// The model may be on any device, and may have any built-in layer that gives a step for each step and reads
/// no later one. Dropout does nothing here, and FinalState gives the answer so far. A recurrent layer's
/// resets and first state are not read from fields: call the predictor's reset() and set_state().
class TRAINER_API StreamingModel {
 public:
  /// Throws InvalidArgument, naming the layer, if the model can't run a step at a time.
  explicit StreamingModel(const Model& model, const StreamingOptions& options = {});

  /// The features of a step; 0 if the model takes ids.
  int input() const;
  int output() const;
  /// The floats of one stream's state, layer by layer: a recurrent layer's as in
  /// RecurrentOptions::initial_state, and a convolution's earlier input steps, oldest first.
  int state_size() const;

  /// Takes the present weights of a model with the same layers, on the thread that uses that model. It
  /// neither waits for predictors nor delays them: each keeps its state, and uses these weights from its next
  /// run(). Weights that are not finite are refused, and the old ones stay.
  void update(const Model& model) const;

 private:
  friend class StreamingPredictor;

  std::shared_ptr<internal::StreamingState> state_;
};

/// The carried state of one stream, or of several that advance together. A copy goes its own way.
///
/// It serves one thread at a time. Once made, it neither allocates, locks nor calls the system, except to
/// throw, so it suits an audio or control thread.
class TRAINER_API StreamingPredictor {
 public:
  explicit StreamingPredictor(StreamingModel model, int streams = 1);

  /// Takes any number of steps: input [steps, streams, input()] to output [steps, streams, output()], which
  /// must not overlap. How a stream is cut into calls changes no bit. Wrong sizes throw InvalidArgument and
  /// leave the state as it was. A NaN stays in its stream's state until reset().
  void run(std::span<const float> input, std::span<float> output);
  /// The same for ids [steps, streams].
  void run(std::span<const std::int32_t> ids, std::span<float> output);

  /// Back to the start of a sequence, for all streams or for one.
  void reset();
  void reset(int stream);
  /// Copies one stream's state_size() floats out, or in.
  void get_state(std::span<float> state, int stream = 0) const;
  void set_state(std::span<const float> state, int stream = 0);

 private:
  /// Where the values of a stream start in `memory_`.
  std::size_t start_of(int stream) const;

  StreamingModel model_;
  int streams_;
  std::vector<float> memory_;
};

}  // namespace trainer
