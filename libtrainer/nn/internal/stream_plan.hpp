#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <trainer/model.hpp>

#include "internal/vector_kernels.hpp"

namespace trainer::internal {

/// One step's values between two layers of a streaming model.
struct Signal {
  std::int64_t offset = 0;  ///< Among a stream's values, or its input.
  int width = 0;            ///< 0 stands for that of the model's input, while that is not known.
  bool is_input = false;
  bool ended = false;      ///< It comes from a FinalState: the answer so far, and not a sequence.
  bool remembers = false;  ///< It depends on earlier steps.
};

/// Values of a stream that last from step to step.
struct StatePart {
  std::int64_t first;
  std::int64_t count;
  std::int64_t cursor = -1;  ///< If they form a ring: the value that says how far on the oldest lies.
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
  using Fields = std::vector<std::pair<std::string, int>>;
  using Stage = std::function<void(const StreamStep&)>;

  /// Throws InvalidArgument if the model can't run a step at a time.
  StreamPlan(const Model& model, const Fields& fields);

  Signal add(const Layer& layer, const Signal& from);
  /// The layer's children one after another.
  Signal in_turn(const Layer& layer, Signal signal);
  /// Its children's results for one input; there is at least one.
  std::vector<Signal> side_by_side(const Layer& layer, const Signal& from);
  /// A field, or an earlier Output.
  Signal read(const Layer& reader, const std::string& name) const;
  /// Room for a step's values, rounded up to whole panels. It keeps them until the next step, and
  /// takes its other facts from `source`.
  Signal new_signal(int width, const Signal& source = {});
  /// Zeros for the caller to pack weights into, at the place that this returns.
  std::int64_t add_weights(std::int64_t count);
  /// `sizes` are those that the stage depends on. It must not refer to the layer, which it outlives.
  void add_stage(const Layer& layer, const Signal& from, std::initializer_list<int> sizes, Stage stage);
  /// A stage that gives function(value) for each value. `variant` tells a layer's functions apart.
  template <class Function>
  Signal add_elementwise(const Layer& layer, const Signal& x, int variant, Function function) {
    const Signal y = new_signal(x.width, x);
    add_stage(layer, x, {x.width, variant}, [=](const StreamStep& step) {
      for (int stream = 0; stream < step.streams; ++stream) {
        for (int i = 0; i < y.width; ++i) step[y][stream][i] = function.value(step[x][stream][i]);
      }
    });
    return y;
  }
  /// A stage that gives x weight' + bias, from the layer's first two parameters.
  Signal add_linear(const Layer& layer, const Signal& x, int width);
  Signal add_sum(const Layer& layer, const Signal& left, const Signal& right);
  void add_state(const StatePart& part) {
    state.push_back(part);
    state_size += part.count;
  }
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
  std::vector<StatePart> state;
  std::int64_t state_size = 0;
  std::map<std::string, Signal> named;  ///< The fields, and the Outputs so far.
  std::set<std::string> outputs;        ///< The names of the latter, and of final states.

 private:
  void build(const Model& model, const Fields& fields);
};

}  // namespace trainer::internal
