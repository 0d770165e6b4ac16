#include <cmath>

#include <trainer/detail/messages.hpp>
#include <trainer/optimizer.hpp>

namespace trainer {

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
  const auto check = [](bool holds, const char* name, const char* range, double value) {
    require(holds && std::isfinite(value), "the optimizer's ", name, " must be ", range, ", not ", value);
  };
  check(rate >= 0, "learning rate", "0 or more", rate);
  check(beta1 >= 0 && beta1 < 1, settings.kind == Settings::Kind::sgd ? "momentum" : "beta1",
        "at least 0 and below 1", beta1);
  check(beta2 >= 0 && beta2 < 1, "beta2", "at least 0 and below 1", beta2);
  check(static_cast<float>(epsilon) > 0, "epsilon", "positive", epsilon);
  check(weight_decay >= 0, "weight_decay", "0 or more", weight_decay);
}

}  // namespace trainer
