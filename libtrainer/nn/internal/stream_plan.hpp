#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include <trainer/model.hpp>

#include "internal/vector_kernels.hpp"

namespace trainer::internal {

/// One step's values between two layers of a streaming model.
struct Signal {
  std::int64_t offset = 0;  ///< Among a stream's values, or its input.
  int width = 0;            ///< 0 while that of the model's input is not known.
  bool is_input = false;
  bool ended = false;  ///< It comes from a FinalState: the answer so far, and not a sequence.
};

/// What the stages work on during one step of some streams.
struct StreamStep {
  const cpu::VectorKernels& vector;
  float* weights;
  int streams;
  cpu::Matrix<float> values;  ///< A row for each stream.
  cpu::Matrix<float> input;   ///< Never written to.
  const std::int32_t* ids;    ///< [streams], in place of `input`.

  cpu::Matrix<float> operator[](const Signal& signal) const {
    return (signal.is_input ? input : values).from(0, signal.offset);
  }
};

/// A one-way model as a flat list of stages, which its layers' streaming forms add. It holds no state.
class StreamPlan {
 public:
  using Stage = std::function<void(const StreamStep&)>;

  /// Throws InvalidArgument if the model can't run a step at a time.
  explicit StreamPlan(const Model& model);

  Signal add(const Layer& layer, const Signal& from);
  /// Room for a step's values, rounded up to whole panels. It keeps them until the next step.
  Signal new_signal(int width, const Signal& source = {});
  /// Zeros for the caller to pack weights into, at the place that this returns.
  std::int64_t add_weights(std::int64_t count);
  /// `sizes` are those that the stage depends on. It must not refer to the layer, which it outlives.
  void add_stage(const Layer& layer, const Signal& from, std::initializer_list<int> sizes, Stage stage);
  void require_width(const Layer& layer, const Signal& signal, int width);
  [[noreturn]] static void refuse(const Layer& layer, std::string_view reason);
  /// A parameter's present values, on the host.
  static Tensor parameter(const Layer& layer, int index);
  int padded(int width) const { return cpu::round_up(width, vector.panel_width); }

  const cpu::VectorKernels& vector = cpu::best_vector_kernels();
  std::vector<Stage> stages;
  std::vector<float> weights;
  std::string signature;         ///< Equal for two plans if the weights of one suit the stages of the other.
  std::int64_t value_count = 0;  ///< The floats that a stream needs. All zeros are the start of a sequence.
  int input = 0;                 ///< The features of a step; 0 for ids.
  int symbols = 0;
  Signal output;
};

}  // namespace trainer::internal
