#pragma once

#include <cmath>
#include <limits>

#include "internal/update.hpp"

// Sums of probabilities that are held as logarithms. The logarithms grow with a sequence's length, so they
// are doubles; what is exponentiated is a small difference of two, for which the quick float functions do.
namespace trainer::internal {

inline constexpr double log_zero = -std::numeric_limits<double>::infinity();

TRAINER_HOST_DEVICE inline float exp_of(double difference) {
  constexpr double underflow = -87;
  return difference < underflow ? 0 : std::exp(static_cast<float>(difference));
}

/// log(exp(term(0)) + ... + exp(term(count - 1))). A NaN among them gives NaN.
template <class Term>
TRAINER_HOST_DEVICE double log_sum(int count, const Term& term) {
  double largest = log_zero;
  for (int i = 0; i < count; ++i) {
    const double value = term(i);
    largest = value > largest || std::isnan(value) ? value : largest;
  }
  if (largest == log_zero) return log_zero;
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += exp_of(term(i) - largest);
  return largest + std::log(static_cast<float>(sum));
}

TRAINER_HOST_DEVICE inline double log_add(double a, double b, double c) {
  return log_sum(3, [=](int i) { return i == 0 ? a : i == 1 ? b : c; });
}

}  // namespace trainer::internal
