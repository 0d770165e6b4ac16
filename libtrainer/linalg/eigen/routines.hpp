#pragma once

#include "internal/dense.hpp"

namespace trainer::linalg {

/// All of the library's use of Eigen, behind a header that seldom changes, because it is slow to compile.
/// Floats are widened to double, which halves the code.
template <class T>
class EigenOps : public internal::DenseOps<T> {
 public:
  using Dense = internal::Dense<T>;

  void multiply(Dense a, bool transpose_a, Dense b, Dense c) override;
  bool cholesky(Dense a) override;
  void cholesky_solve(Dense l, Dense b) override;
  void lu_solve(Dense a, Dense b) override;
  void qr(Dense a, Dense r) override;
  bool symmetric_eigen(Dense a, T* values) override;
  bool svd(Dense a, Dense u, T* values, Dense vt) override;
};

}  // namespace trainer::linalg
