#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/model.hpp>
#include <trainer/recurrent.hpp>

#include "internal/pass_state.hpp"
#include "internal/runner.hpp"

namespace trainer::internal {

/// What the copies of a Model share.
class ModelState {
 public:
  struct Entry {
    std::string name;
    Layer* layer;
    Parameter* parameter;
    Range range;         ///< In the flat buffers, padded with zeros to a multiple of 16.
    Tensor rows_in_use;  ///< As TrainedRange's; none unless the parameter is updated sparsely.

    /// Its view of a buffer that is laid out as the parameters are.
    Tensor in(const Tensor& flat) const {
      return flat.slice(range.first, parameter->shape.elements()).reshaped(parameter->shape);
    }
  };
  struct Carried {
    std::string name;
    Mode mode;
    Tensor state;
    Tensor backup;  ///< For CarriedGuard.
  };

  ModelState(Context on, const ModelOptions& chosen);

  /// Does nothing the second time. If it throws, it can be tried again.
  void build();
  /// Runs the layers on the field "input", if the batch has one.
  Sequences forward(Pass& pass);
  /// Throws InvalidArgument, saying that it can't do `what`, if a weight is infinite or NaN.
  void require_finite(std::string_view what) const;

  Context context;
  ModelOptions options;
  Sequential layers;
  Runner prediction;
  Runner all_outputs;  ///< Gives the values and the lengths of each of `output_names`.
  Runner warming;
  std::vector<std::string> output_names;  ///< Set by any plan of `all_outputs`.
  /// Whether a plan calls code of the user's: a Program's body, or a class derived from Layer or Loss itself.
  bool runs_unguarded_code = false;

  // Set by build().
  bool built = false;
  ModelPrecision precision;
  std::string engine;
  Tensor values;
  Tensor gradients;
  std::vector<Entry> entries;  ///< In the order of forward, and of the flat buffers.
  std::vector<Carried> carried;
  bool carried_is_guarded = false;
  std::vector<const Layer*> unguarded_layers;

  /// Set for good once a training step has fitted in no other way: every recurrent layer then recomputes.
  bool recomputes = false;
  /// Rises whenever plans and graphs go out of date.
  std::uint64_t revision = 0;

 private:
  std::vector<Tensor> list_outputs(Pass& pass);
  void collect(Layer& layer, std::vector<Layer*>& all);
  void make_engines(const std::vector<Layer*>& all);
};

/// Whether a host tensor of floats has no infinity and no NaN.
bool is_finite(const Tensor& values);

/// A parameter's first values, on the host. They depend only on the key and the parameter's shape and Init.
Tensor draw_parameter(const Parameter& parameter, std::uint64_t key);

}  // namespace trainer::internal
