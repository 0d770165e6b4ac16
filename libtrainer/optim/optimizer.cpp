#include <cmath>

#include <trainer/detail/concat.hpp>
#include <trainer/optimizer.hpp>

namespace trainer {
namespace {

void require(bool holds, const char* name, const char* range, double value) {
  if (!holds || !std::isfinite(value)) {
    throw InvalidArgument(detail::concat("the optimizer's ", name, " must be ", range, ", not ", value));
  }
}

}  // namespace

using Settings = detail::OptimizerSettings;

Optimizer::Optimizer(const Sgd& options)
    : Optimizer(
          Settings{{.rate = options.rate, .beta1 = options.momentum, .weight_decay = options.weight_decay},
                   Settings::Kind::sgd}) {}

Optimizer::Optimizer(const Adam& options) : Optimizer(Settings{options, Settings::Kind::adam}) {}

Optimizer::Optimizer(const AdamW& options)
    : Optimizer(Settings{{options.rate, options.beta1, options.beta2, options.epsilon, options.weight_decay},
                         Settings::Kind::adamw}) {}

Optimizer::Optimizer(const Settings& settings) : settings_(settings) {
  const auto [rate, beta1, beta2, epsilon, weight_decay] = static_cast<const Adam&>(settings);
  require(rate >= 0, "learning rate", "0 or more", rate);
  require(beta1 >= 0 && beta1 < 1, settings.kind == Settings::Kind::sgd ? "momentum" : "beta1",
          "at least 0 and below 1", beta1);
  require(beta2 >= 0 && beta2 < 1, "beta2", "at least 0 and below 1", beta2);
  require(static_cast<float>(epsilon) > 0, "epsilon", "positive", epsilon);
  require(weight_decay >= 0, "weight_decay", "0 or more", weight_decay);
}

}  // namespace trainer
