#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <trainer/model.hpp>

namespace trainer {

namespace internal {
class StreamingState;
}

/// A copy of a one-way model's weights, laid out for the CPU to run a step at a time. Copies refer to the
/// same weights, need neither the model nor its context, and may be used from any number of threads at once.
///
/// The model may be on any device, and may consist of an Embedding (first), Linear, Dropout (which does
/// nothing here), one-way Lstm and Gru, FinalState (the answer so far, at each step) and Sequential.
class TRAINER_API StreamingModel {
 public:
  /// Throws InvalidArgument, naming the layer, if the model can't run a step at a time.
  explicit StreamingModel(const Model& model);

  /// The features of a step; 0 if the model takes ids.
  int input() const;
  int output() const;

  /// Takes the present weights of a model with the same layers, on the thread that uses that model. It
  /// neither waits for predictors nor delays them: each keeps its state, and uses these weights from its next
  /// run().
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

 private:
  StreamingModel model_;
  int streams_;
  std::vector<float> memory_;
};

}  // namespace trainer
