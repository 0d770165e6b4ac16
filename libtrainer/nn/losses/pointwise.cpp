// The losses that compare each output with one number. Their arithmetic is in
// ops/internal/pointwise_losses.hpp.
#include <algorithm>
#include <cmath>
#include <utility>

#include "internal/loss_support.hpp"

namespace trainer {
namespace {

template <class Function>
LossResult compare(Pass& pass, const char* loss, const Sequences& output, const Function& penalty,
                   int outputs_per_target = 1) {
  LossResult result = new_loss_result(pass, output, output.steps());
  const int width = output.features() / outputs_per_target;
  require(width * outputs_per_target == output.features(), loss, " needs ", outputs_per_target,
          " outputs for each feature of the target, but the model gives ", output.features());
  const Tensor& targets = require_target(pass, loss, DType::float32, output.values.shape().with(2, width));
  for_rows(pass, rows_of(output), width,
           {PointwiseLoss<Function>{loss_operands(pass, output, result), targets.data(), outputs_per_target,
                                    penalty}});
  return result;
}

OptionList huber_options(HuberLoss::Options& options) { return {{"delta", &options.delta}}; }
OptionList quantile_options(QuantileLoss::Options& options) { return {{"quantiles", &options.quantiles}}; }

}  // namespace

LossResult MeanSquaredError::evaluate(Pass& pass, const Sequences& output) {
  return compare(pass, "MeanSquaredError", output, SquaredError());
}

LossResult MeanAbsoluteError::evaluate(Pass& pass, const Sequences& output) {
  return compare(pass, "MeanAbsoluteError", output, AbsoluteError());
}

LossResult BinaryCrossEntropy::evaluate(Pass& pass, const Sequences& output) {
  return compare(pass, "BinaryCrossEntropy", output, LogisticError());
}

LossResult ErrorToSignal::evaluate(Pass& pass, const Sequences& output) {
  return compare(pass, "ErrorToSignal", output, SignalError());
}

HuberLoss::HuberLoss(Options options) : options_(options) {
  require(options.delta > 0 && std::isfinite(options.delta), "HuberLoss's delta must be positive, not ",
          options.delta);
}

LossResult HuberLoss::evaluate(Pass& pass, const Sequences& output) {
  return compare(pass, "HuberLoss", output, Huber{options_.delta});
}

std::string HuberLoss::options_as_text() const { return exactly({&options_.delta, 1}); }

QuantileLoss::QuantileLoss(Options options) : options_(std::move(options)) {
  const std::size_t count = options_.quantiles.size(), most = Pinball().quantiles.size();
  require(count != 0 && count <= most, "QuantileLoss takes from 1 to ", most, " quantiles, not ", count);
  for (const float quantile : options_.quantiles) {
    require(quantile > 0 && quantile < 1, "a quantile must be above 0 and below 1, not ", quantile);
  }
}

LossResult QuantileLoss::evaluate(Pass& pass, const Sequences& output) {
  Pinball pinball{};
  std::ranges::copy(options_.quantiles, pinball.quantiles.begin());
  return compare(pass, "QuantileLoss", output, pinball, static_cast<int>(options_.quantiles.size()));
}

std::string QuantileLoss::options_as_text() const { return exactly(options_.quantiles); }

void define_pointwise(Registry& registry) {
  define_loss<MeanSquaredError>(registry, "mse");
  define_loss<MeanAbsoluteError>(registry, "mae");
  define_loss<HuberLoss, huber_options>(registry, "huber");
  define_loss<BinaryCrossEntropy>(registry, "binary_cross_entropy");
  define_loss<QuantileLoss, quantile_options>(registry, "quantile");
  define_loss<ErrorToSignal>(registry, "error_to_signal");
}

}  // namespace trainer
