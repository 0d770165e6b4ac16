#pragma once

#include <cstdint>
#include <string_view>

#include <trainer/batch.hpp>
#include <trainer/context.hpp>

namespace trainer {

namespace internal {
struct PassState;
}

enum class Mode {
  train,  ///< Dropout is on, and layers keep what backward needs.
  infer,
};

/// One run through a model: the batch in the context's memory, and memory for temporaries.
///
/// Each shape is first run as a *plan*, in which tensors have shapes but no contents. That tells what the
/// step needs before it starts. Built-in layers and losses, CustomLayer and CustomLoss take care of this.
class TRAINER_API Pass {
 public:
  explicit Pass(internal::PassState& state) : state_(state) {}

  bool training() const;
  bool planning() const;
  /// On a GPU, sequences that came from the host with lengths may have been padded to more steps.
  const Batch& batch() const;
  /// The stream to queue work on. While a graph is captured, it is not the context's.
  Stream stream() const;

  /// Uninitialised, in the context's memory, and valid until the context's next pass.
  Tensor tensor(const Shape& shape, DType dtype = DType::float32) const;
  /// Queues a copy between two tensors in the context's memory.
  void copy(const Tensor& from, const Tensor& to) const;

  internal::PassState& state() const { return state_; }

 private:
  internal::PassState& state_;
};

}  // namespace trainer
