#pragma once

#include <trainer/metrics.hpp>

namespace trainer::internal {

/// Sums the errors of standardised predictions, beside those of the baseline. A missing truth is left out.
class Errors {
 public:
  void add(double truth, double guess, double naive_guess, double deviation);
  Metrics metrics(double loss) const;

 private:
  struct Sums {
    double standardised = 0;
    double squared = 0;
    double absolute = 0;
  };

  Sums model_, naive_;
  double count_ = 0;
};

}  // namespace trainer::internal
