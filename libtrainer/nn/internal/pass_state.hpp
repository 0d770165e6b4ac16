#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/detail/messages.hpp>
#include <trainer/layer.hpp>

#include "internal/backend.hpp"

namespace trainer::internal {

struct ModelPrecision {
  Precision usual = Precision::fp32;
  int max_narrow_batch = max_grid_rows;  ///< See Backend::max_narrow_batch.

  Precision of_recurrent_training(int batch) const {
    return batch > max_narrow_batch ? Precision::bf16 : usual;
  }
};

/// What a plan learns about the batches that it may run, beyond their shapes.
struct Demands {
  /// The real steps of a field hold ids from `lowest` to `limit` - 1.
  struct Ids {
    std::string field;
    std::string lengths_field;  ///< Whose lengths say which steps are real; empty if all are.
    int lowest;
    int limit;
    std::string noun;                   ///< "label", "id".
    bool has_computed_lengths = false;  ///< Then only the field's own lengths can say which steps are real.
  };

  std::vector<Ids> ids;
  int max_sequences = std::numeric_limits<int>::max();
  bool capturable = true;
  bool whole_batch = false;      ///< The batch must not be split.
  bool maps_steps = false;       ///< Some value's steps are not those of a field.
  bool ignores_restart = false;  ///< The batch has a field "restart", and the model no state to go on from.
};

/// Checks the lengths and ids that lie on the host. Throws InvalidArgument with the value and its place.
void check_batch(const Batch& batch, const Demands& demands);

/// A batch past what a kernel or a library can index. A caller that can run it in parts catches this.
struct TooManySequences : InvalidArgument {
  TooManySequences(const std::string& message, double allowed) : InvalidArgument(message), share(allowed) {}

  double share;  ///< How much of the batch would be within the bound.
};

/// The library's side of a Pass.
struct PassState {
  const Context& context;
  Backend& backend;
  Arena& arena;
  Mode mode;
  ModelPrecision precision;
  Batch batch;
  const StepInputs* inputs;
  const float* loss_scale;  ///< Points to 1 unless a Trainer scales the loss.

  bool recomputes = false;  ///< Whether every recurrent layer is to, whatever its own options say.
  /// Whose carried states the layers start from and, unless this is a trial, move on.
  Mode carried = mode;
  bool is_trial = false;

  // For losses.
  std::string target_field = "target";  ///< What the caller's batch calls the field that is "target" now.
  bool counting = false;                ///< Only the terms are wanted, though the pass may be training.
  bool loss_has_parameters = false;     ///< Set by a loss that adds to gradients of parameters itself.
  LossTotals* head_totals = nullptr;    ///< HeadFactors::whole, then as many for all of training.
  bool gathers_head_totals = false;     ///< The pass is to add its own to those.

  Demands demands;
  /// If set, told during backward that queued work has finished the gradients from this address to the end
  /// of the model's flat buffer. Addresses never rise.
  std::function<void(float* first)> gradients_ready;

  void run(const op::Any& operation) const { backend.run(arena, operation); }
  void copy(const RowCopy& rows) const { run(op::Copy(&rows, 1)); }
  /// Has the host check these ids before each run, if they are a field of the batch and lie on the host.
  void expect_ids(const Sequences& ids, int lowest, int limit, std::string_view noun);
  void zero(const Tensor& tensor) const;
  /// Each run of a layer within the pass has a mask of its own.
  DropoutMask mask(const Layer& layer, float rate, bool per_sequence);

  /// In training, keeps what the layer's backward will need. Returns `output`.
  template <class Kept>
  Sequences keep(const Layer& layer, const Sequences& output, Kept kept) {
    if (mode == Mode::train) record(layer, output.values.shape(), std::make_shared<Kept>(std::move(kept)));
    return output;
  }
  /// Takes back what the layer kept last. Throws if there is nothing, or if the gradient doesn't suit it.
  template <class Kept>
  Kept recall(const Layer& layer, const Tensor& output_gradient) {
    return std::move(*static_cast<Kept*>(take_record(layer, output_gradient).get()));
  }
  /// In place of a backward that isn't needed: drops what the layer, and all within it, kept last.
  void forget(const Layer& layer);
  /// What the layer kept last; null if there is nothing.
  template <class Kept>
  Kept* latest(const Layer& layer) {
    const std::vector<Record>& open = runs[&layer].open;
    return open.empty() ? nullptr : static_cast<Kept*>(open.back().kept.get());
  }
  void record(const Layer& layer, const Shape& output, std::shared_ptr<void> kept);
  std::shared_ptr<void> take_record(const Layer& layer, const Tensor& output_gradient);

  /// How many of a value's last features were computed from the end backwards; -1 if such features lie in
  /// other places too. The fact belongs to the value's memory, so it holds for any copy or slice of the
  /// tensor.
  int reversed(const Sequences& value) const;
  void set_reversed(const Sequences& value, int features);

  /// A value by name. Its link says where its gradient goes: -1, for a field of the batch, is nowhere.
  struct Found {
    Sequences value;
    int link = -1;
  };
  /// Names a value for the rest of the pass, and returns its link.
  int publish(const Layer& source, const std::string& name, const Sequences& value);
  /// The latest value of that name, or else the batch's field.
  Found find(std::string_view name);
  /// The same for a layer that will pass a gradient back to it.
  Found read(const Layer& reader, std::string_view name);
  /// Whether the layer, or one within it, has published or read such a value. Its backward must then run,
  /// even with no gradient from above.
  bool is_linked(const Layer& layer) const;
  void add_gradient(int link, const Tensor& gradient);
  /// The sum, for the value's source; "none" if nothing was added.
  Tensor take_gradient(int link);

  /// Throws unless the layer belongs to a built model.
  static ModelState& model_of(const Layer& layer) { return layer.model(); }

  struct Record {
    Shape output;
    std::shared_ptr<void> kept;
  };
  struct Runs {
    int count = 0;
    bool linked = false;
    std::vector<Record> open;  ///< Those that have had no backward yet.
  };
  struct Reversed {
    const float* first;
    const float* end;
    int width;
    int features;
  };
  struct Named {
    std::string name;
    Sequences value;
    Tensor gradient;
    bool is_closed = false;
  };
  std::map<const Layer*, Runs> runs;
  std::vector<Named> named;
  std::vector<std::string> fields_read;  ///< Those that find() has given.
  std::vector<Reversed> reversed_values;
};

inline Rows rows_of(const Shape& shape, const Tensor& lengths) {
  return {static_cast<int>(shape[0]), static_cast<int>(shape[1]), lengths.data<std::int32_t>()};
}
inline Rows rows_of(const Sequences& sequences) {
  return rows_of(sequences.values.shape(), sequences.lengths);
}

/// A key for random numbers that depends on a name alone.
std::uint64_t hash_name(std::string_view name);

/// For messages, before a shape.
constexpr const char* name_of(DType dtype) { return dtype == DType::int32 ? "int32 " : "float "; }

// These throw InvalidArgument, naming the option or the layer.
void require_size(std::string_view option, int size, int lowest = 1);
void require_output_name(std::string_view of, const std::string& name);
void require_rate(std::string_view option, float rate);
/// Throws TooManySequences past `max_batch`.
void require_within_bounds(std::string_view layer_path, const Rows& rows, int max_batch);
/// Float [steps, batch, features] in the context's memory; any features if `features` is 0.
void require_features(const Pass& pass, std::string_view layer_path, const Sequences& input, int features);
/// Float, of that shape, in the context's memory.
void require_shape(const Pass& pass, std::string_view layer_path, std::string_view what, const Tensor& tensor,
                   const Shape& shape);
/// As require_features, for a layer of a built model.
void require_input(const Pass& pass, const Layer& layer, const Sequences& input, int features);
/// int32 of that rank in the context's memory.
void require_ids(const Pass& pass, const Layer& layer, const Sequences& input, int rank);

}  // namespace trainer::internal
