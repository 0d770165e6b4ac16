#include <cmath>
#include <utility>

#include "internal/loss_support.hpp"

namespace trainer {
namespace {

OptionList options_of(CrossEntropy::Options& options) { return {{"class_weights", &options.class_weights}}; }

}  // namespace

CrossEntropy::CrossEntropy(Options options) : options_(std::move(options)) {
  for (const float weight : options_.class_weights) {
    require(std::isfinite(weight) && weight >= 0, "a class weight must be finite and not negative, not ",
            weight);
  }
}

LossResult CrossEntropy::evaluate(Pass& pass, const Sequences& output) {
  LossResult result = new_loss_result(pass, output, output.steps());
  const Tensor& labels = require_target(pass, "CrossEntropy", DType::int32, {output.steps(), output.batch()});
  PassState& state = pass.state();
  state.expect_ids({labels, output.lengths}, -1, output.features(), "label");

  const std::vector<float>& weights = options_.class_weights;
  require(weights.empty() || std::ssize(weights) == output.features(), "there are ", weights.size(),
          " class weights for ", output.features(), " classes");
  if (!weights.empty() && !class_weights_) {  // in the first plan, so never within a graph
    class_weights_ = state.context.upload(Tensor::view(weights.data(), {output.features()}));
  }
  if (class_weights_) require_shape(pass, "output", "class weights", class_weights_, {output.features()});
  state.run(op::CrossEntropy{loss_operands(pass, output, result), labels.data<std::int32_t>(),
                             class_weights_.data()});
  return result;
}

std::string CrossEntropy::options_as_text() const { return exactly(options_.class_weights); }

void define_cross_entropy(Registry& registry) {
  define_loss<CrossEntropy, options_of>(registry, "cross_entropy");
}

}  // namespace trainer
