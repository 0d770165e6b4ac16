#include <cmath>
#include <utility>

#include <trainer/detail/concat.hpp>
#include <trainer/loss.hpp>

#include "internal/loss_support.hpp"

namespace trainer {

using detail::concat;

const Tensor& internal::require_target(const Pass& pass, const char* loss, DType dtype, const Shape& shape) {
  const Tensor& target = pass.batch()["target"].values;
  if (target.dtype() != dtype || target.shape() != shape) {
    const auto name = [](DType type) { return type == DType::int32 ? "int32 " : "float "; };
    throw InvalidArgument(concat(loss, " needs a target of ", name(dtype), shape.to_string(),
                                 " to match the model's output, not ", name(target.dtype()),
                                 target.shape().to_string()));
  }
  return target;
}

CrossEntropy::CrossEntropy(Options options) : options_(std::move(options)) {
  for (const float weight : options_.class_weights) {
    if (!std::isfinite(weight) || weight < 0) {
      throw InvalidArgument(concat("a class weight must be finite and not negative, not ", weight));
    }
  }
}

LossResult CrossEntropy::evaluate(Pass& pass, const Sequences& output) {
  LossResult result = internal::new_loss_result(pass, output, output.steps());
  const Tensor& labels =
      internal::require_target(pass, "CrossEntropy", DType::int32, {output.steps(), output.batch()});
  internal::PassState& state = pass.state();
  state.expect_ids({labels, output.lengths}, -1, output.features(), "label");

  const std::vector<float>& weights = options_.class_weights;
  if (!weights.empty() && std::ssize(weights) != output.features()) {
    throw InvalidArgument(
        concat("there are ", weights.size(), " class weights for ", output.features(), " classes"));
  }
  if (!weights.empty() && !class_weights_) {  // in the first plan, so never within a graph
    class_weights_ = state.context.upload(Tensor::view(weights.data(), {output.features()}));
  }
  if (class_weights_)
    internal::require_shape(pass, "output", "class weights", class_weights_, {output.features()});
  state.kernels().cross_entropy(state.arena, internal::loss_operands(pass, output, result),
                                labels.data<std::int32_t>(), class_weights_.data());
  return result;
}

LossResult MeanSquaredError::evaluate(Pass& pass, const Sequences& output) {
  LossResult result = internal::new_loss_result(pass, output, output.steps());
  const Tensor& targets =
      internal::require_target(pass, "MeanSquaredError", DType::float32, output.values.shape());
  pass.state().kernels().squared_error(pass.state().arena, internal::loss_operands(pass, output, result),
                                       targets.data());
  return result;
}

}  // namespace trainer
