#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/containers.hpp>

namespace trainer {

struct ModelOptions {
  std::uint64_t seed = 0;  ///< Of the first weights and of dropout.
};

struct NamedTensor {
  std::string name{};
  Tensor tensor{};
};

/// A sequence of layers on a context. Copies refer to the same model.
///
/// The first use *builds* it: parameters are placed and drawn, and engine and precision are fixed. No layer
/// can be added after that.
class TRAINER_API Model {
 public:
  explicit Model(Context context, const ModelOptions& options = {});

  template <std::derived_from<Layer> L, class... Arguments>
  L& add(Arguments&&... arguments) {
    return layers().add<L>(std::forward<Arguments>(arguments)...);
  }
  template <std::derived_from<Layer> L>
  L& add(typename L::Options&& options) {
    return layers().add<L>(std::move(options));
  }

  const Context& context() const;
  const ModelOptions& options() const;
  Sequential& layers() const;

  /// The output for a batch, on the host. A batch that doesn't fit runs in parts. Layers that carry their
  /// state go on from the last call's.
  Tensor predict(const Batch& batch) const;
  /// The same into the caller's tensor. Into the device's memory, it is only queued.
  void predict(const Batch& batch, const Tensor& output) const;
  /// The output as the field "output", and each Output and final state under its name: on the host, all with
  /// their lengths.
  Batch predict_all(const Batch& batch) const;
  /// The shape that predict_all() would give one of its fields. It reads only the batch's shapes.
  Shape output_shape(const Batch& batch, std::string_view name = "output") const;
  /// Moves the states that are carried in training on through a batch, without dropout and without learning.
  void warm_up(const Batch& batch) const;

  /// All parameters by full name, such as "1.weight_ih_l0", in the context's memory. To change one, copy
  /// into it.
  std::vector<NamedTensor> parameters() const;
  std::vector<NamedTensor> gradients() const;
  /// For those who call backward themselves; a Trainer's update clears them.
  void clear_gradients() const;
  /// The states that recurrent layers carry between batches.
  std::vector<NamedTensor> carried_states() const;
  void reset_carried_states() const;

  /// "cpu", "cudnn", "fused", "cudnn+fused" if its layers differ, or "none" with no recurrent layer on a GPU.
  std::string engine() const;
  Precision precision() const;
  /// That of the recurrent layers when they train on so many sequences at once. It differs only if the
  /// precision is automatic, where small layers turn to bf16 for batches so wide that they fill the GPU
  /// several times.
  Precision training_precision(int batch) const;

  internal::ModelState& state() const { return *state_; }

 private:
  std::shared_ptr<internal::ModelState> state_;
};

}  // namespace trainer
