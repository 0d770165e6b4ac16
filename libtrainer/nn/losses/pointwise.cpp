// The losses that compare each output with a number of its own.
#include "internal/loss_support.hpp"

namespace trainer {

using namespace internal;

LossResult MeanSquaredError::evaluate(Pass& pass, const Sequences& output) {
  LossResult result = new_loss_result(pass, output, output.steps());
  const Tensor& targets = require_target(pass, "MeanSquaredError", DType::float32, output.values.shape());
  for_rows(pass, rows_of(output), output.features(),
           {PointwiseLoss<SquaredError>{loss_operands(pass, output, result), targets.data()}});
  return result;
}

}  // namespace trainer
