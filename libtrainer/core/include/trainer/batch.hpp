#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/tensor.hpp>

namespace trainer {

/// Sequences side by side: time-major, padded, in any order. Padding may hold anything and never changes
/// a result. One value per sequence is a sequence of one step.
struct Sequences {
  Tensor values{};   ///< float [steps, batch, features], or int32 ids [steps, batch].
  Tensor lengths{};  ///< int32 [batch], each from 0 to steps; none if all sequences are full.

  int steps() const { return static_cast<int>(values.shape()[0]); }
  int batch() const { return static_cast<int>(values.shape()[1]); }
  int features() const { return static_cast<int>(values.shape()[2]); }
};

/// Named sequences of one batch size. Models read "input" and losses "target"; an Input layer reads others.
class TRAINER_API Batch {
 public:
  using Field = std::pair<std::string, Sequences>;

  Batch() = default;
  explicit Batch(Sequences input);
  Batch(Sequences input, Sequences target);

  /// Adds or replaces a field. int32 [batch] and float [batch, features] are taken as one step.
  Batch& set(std::string_view name, Sequences sequences);
  /// Null if there is no such field.
  const Sequences* find(std::string_view name) const;
  /// Throws InvalidArgument if there is no such field.
  const Sequences& operator[](std::string_view name) const;
  const std::vector<Field>& fields() const { return fields_; }
  /// The number of sequences.
  int size() const { return fields_.empty() ? 0 : fields_.front().second.batch(); }

 private:
  std::vector<Field> fields_;
};

}  // namespace trainer
