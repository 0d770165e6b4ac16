#pragma once

#include <cstdint>
#include <vector>

#include <trainer/model.hpp>

#include "internal/packed_cell.hpp"

namespace trainer::internal {

/// A table lookup, a product, or one layer of a recurrent stack.
struct Stage {
  enum class Kind { embedding, linear, recurrent };

  Kind kind;
  int input;  ///< An embedding's symbols.
  int output;
  Cell cell = Cell::lstm;
  int hidden = 0;
  std::int64_t weights = 0;  ///< Where its own start among all weights.
  std::int64_t values = 0;   ///< Where its output and then its c start among a stream's values.

  bool operator==(const Stage&) const = default;
};

/// A one-way model as a flat list of stages. It holds neither weights nor state.
class Stages {
 public:
  /// Throws InvalidArgument if the model can't run a step at a time.
  explicit Stages(const Model& model);

  const Stage& first() const { return stages_.front(); }
  const Stage& last() const { return stages_.back(); }
  std::int64_t weight_count() const { return weight_count_; }
  /// The floats that a stream needs. All zeros are the start of a sequence.
  std::int64_t value_count() const { return value_count_ + scratch_count_; }

  /// Throws InvalidArgument unless the model has the same stages.
  void pack(const Model& model, float* weights) const;
  /// Takes one step from `ids` [streams], or else from `x` [streams, input], to y [streams, output].
  void step(float* weights, cpu::Matrix<float> values, int streams, const std::int32_t* ids, const float* x,
            float* y) const;

 private:
  explicit Stages(const cpu::VectorKernels& vector) : vector_(vector) {}

  /// Adds the stages of the model's layers, and returns the parameters of each stage.
  std::vector<std::vector<Tensor>> read(const Model& model);
  void add(Stage stage);
  cpu::CellLayout layout_of(const Stage& stage) const;
  int padded(int width) const { return cpu::round_up(width, vector_.panel_width); }

  const cpu::VectorKernels& vector_;
  std::vector<Stage> stages_;
  std::int64_t weight_count_ = 0;
  std::int64_t value_count_ = 0;
  std::int64_t scratch_count_ = 0;
};

}  // namespace trainer::internal
