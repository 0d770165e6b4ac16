#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/layer.hpp>

#include "internal/backend.hpp"

namespace trainer::internal {

/// What a plan learns about the batches that it may run, beyond their shapes.
struct Demands {
  /// The real steps of a field hold ids from `lowest` to `limit` - 1.
  struct Ids {
    std::string field;
    std::string lengths_field;  ///< Whose lengths say which steps are real; empty if all are.
    int lowest;
    int limit;
    std::string noun;  ///< "label", "id".
  };

  std::vector<Ids> ids;
  int max_sequences = std::numeric_limits<int>::max();
  bool capturable = true;
};

/// The library's side of a Pass.
struct PassState {
  const Context& context;
  Backend& backend;
  Arena& arena;
  Mode mode;
  Precision precision;
  Batch batch;
  const StepInputs* inputs;
  const float* loss_scale;  ///< Points to 1 unless a Trainer scales the loss.

  Demands demands;
  /// How many of the last features of the latest output were computed from the end backwards; -1 if such
  /// features lie in other places too.
  int reversed_features = 0;
  /// If set, told during backward that queued work has finished the gradients from this address to the end
  /// of the model's flat buffer. Addresses never rise.
  std::function<void(float* first)> gradients_ready;

  Kernels& kernels() const { return backend.kernels(); }
  /// Has the host check these ids before each run, if they are a field of the batch and lie on the host.
  void expect_ids(const Sequences& ids, int lowest, int limit, std::string_view noun);
  void zero(const Tensor& tensor) const;
  DropoutMask mask(std::string_view layer_path, float rate, DropoutMask::Scope scope) const;
};

inline Rows rows_of(const Shape& shape, const Tensor& lengths) {
  return {static_cast<int>(shape[0]), static_cast<int>(shape[1]), lengths.data<std::int32_t>()};
}
inline Rows rows_of(const Sequences& sequences) {
  return rows_of(sequences.values.shape(), sequences.lengths);
}

/// A key for random numbers that depends on a name alone.
std::uint64_t hash_name(std::string_view name);

// These throw InvalidArgument, naming the option or the layer.
void require_size(std::string_view option, int size);
void require_rate(std::string_view option, float rate);
/// Float [steps, batch, features] in the context's memory; any features if `features` is 0.
void require_features(const Pass& pass, std::string_view layer_path, const Sequences& input, int features);
/// Float, of that shape, in the context's memory.
void require_shape(const Pass& pass, std::string_view layer_path, std::string_view what, const Tensor& tensor,
                   const Shape& shape);
/// That a training forward went before this backward.
void require_forward(const Pass& pass, std::string_view layer_path, bool has_run);

}  // namespace trainer::internal
