#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include <trainer/rnn.h>
#include <trainer/context.hpp>

#include "internal/backend.hpp"
#include "internal/replayer.hpp"
#include "rnn/memory_plan.hpp"

namespace trainer::c {

struct RnnDescription {
  internal::RecurrentShape shape;
  bool bias;
  bool recompute;
  Precision data_type;
  Precision weight_type;

  /// The length of a table of weights.
  int weight_arrays() const {
    return shape.layers * shape.directions * (2 + (bias ? 2 : 0) + (shape.projection > 0 ? 1 : 0));
  }
};

/// Runs an engine on a caller's arrays and memory. All arguments have been checked.
///
/// A 16-bit array that the engine doesn't take gets an fp32 copy. No tape is kept: backward makes it again,
/// with a forward pass that computes nothing and is handed the same places in the reserve.
class RnnOperation {
 public:
  RnnOperation(const Context& context, const RnnDescription& description);

  const Context& context() const { return context_; }
  const RnnDescription& description() const { return description_; }
  const internal::RecurrentEngine& engine() const { return *engine_; }
  Precision precision() const { return precision_; }

  /// Valid until the next call. `gradients` is null for forward alone.
  const MemoryPlan& plan(const trainer_rnn_pass& pass, const trainer_rnn_gradients* gradients);
  void forward(const MemoryPlan& plan, const trainer_rnn_pass& pass);
  void backward(const MemoryPlan& plan, const trainer_rnn_pass& pass, const trainer_rnn_gradients& gradients);

 private:
  /// What backward needs of a forward pass.
  struct Kept {
    std::vector<internal::Buffer<float>> arrays;
    std::vector<internal::CellWeights<const void>> weights;
    std::unique_ptr<internal::RecurrentTape> tape;
  };

  /// Runs `work` on the caller's stream, or replays it.
  void submit(const trainer_rnn_pass& pass, const trainer_rnn_gradients* gradients,
              const std::function<void()>& work);
  internal::Replayer::Key key_of(const trainer_rnn_pass& pass, const trainer_rnn_gradients* gradients) const;
  Kept run_forward(internal::Arena& arena, const trainer_rnn_pass& pass);
  void run_backward(internal::Arena& arena, const Kept& kept, const trainer_rnn_pass& pass,
                    const trainer_rnn_gradients& gradients);

  Context context_;
  internal::Backend& backend_;
  RnnDescription description_;
  Precision precision_ = Precision::fp32;
  std::unique_ptr<internal::RecurrentEngine> engine_;
  std::map<std::array<std::int32_t, 3>, MemoryPlan> plans_;  ///< By steps, batch and the options in use.
  bool uses_graphs_;
  internal::Replayer replayer_{
      [&backend = backend_](const std::function<void()>& work) { return backend.capture(work); }};
};

}  // namespace trainer::c
