// Factorises a matrix in the solver's helper program. Exits with 77 if there is no GPU for that.
#include <cmath>
#include <cstdio>

#include <trainer/linalg.hpp>

int main() try {
  namespace linalg = trainer::linalg;
  if (trainer::Context().location() == trainer::Location::host) return 77;
  const double matrix[] = {4, 2, 2, 10};
  const auto [lower, plan] =
      linalg::Solver({.placement = linalg::Placement::isolated}).cholesky<double>({matrix, 2, 2});
  return plan.where == linalg::Placement::isolated && std::abs(lower(1, 1) - 3) < 1e-12 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
