#include <cmath>

#include "common/errors.hpp"

namespace trainer::internal {

void Errors::add(double truth, double guess, double naive_guess, double deviation) {
  if (std::isnan(truth)) return;
  ++count_;
  for (const auto& [sums, error] :
       {std::pair(&model_, guess - truth), std::pair(&naive_, naive_guess - truth)}) {
    sums->standardised += error * error;
    sums->squared += error * error * deviation * deviation;
    sums->absolute += std::abs(error) * deviation;
  }
}

Metrics Errors::metrics(double loss) const {
  return {{"loss", loss},
          {"mse", model_.standardised / count_},
          {"rmse", std::sqrt(model_.squared / count_)},
          {"mae", model_.absolute / count_},
          {"naive_mse", naive_.standardised / count_},
          {"naive_rmse", std::sqrt(naive_.squared / count_)},
          {"naive_mae", naive_.absolute / count_}};
}

}  // namespace trainer::internal
