#pragma once

#include <trainer/loss.hpp>

#include "internal/layer_support.hpp"

namespace trainer::internal {

/// Uninitialised results for an output, with `term_steps` steps of terms.
inline LossResult new_loss_result(const Pass& pass, const Sequences& output, int term_steps) {
  require_features(pass, "output", output, 0);
  return {pass.tensor({term_steps, output.batch(), 3}),
          pass.training() ? pass.tensor(output.values.shape()) : Tensor()};
}

inline LossOperands loss_operands(const Pass& pass, const Sequences& output, const LossResult& result) {
  return {rows_of(output),        output.features(),
          output.values.data(),   static_cast<LossTerm*>(result.terms.address()),
          result.gradient.data(), result.gradient ? pass.state().loss_scale : nullptr};
}

/// The batch's field "target", which must have this type and shape.
inline const Tensor& require_target(const Pass& pass, const char* loss, DType dtype, const Shape& shape) {
  const Tensor& target = pass.batch()["target"].values;
  if (target.dtype() == dtype && target.shape() == shape) return target;
  const auto name = [](DType type) { return type == DType::int32 ? "int32 " : "float "; };
  throw InvalidArgument(concat(loss, " needs a target of ", name(dtype), shape.to_string(),
                               " to match the model's output, not ", name(target.dtype()),
                               target.shape().to_string()));
}

}  // namespace trainer::internal
