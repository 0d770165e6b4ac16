#pragma once

#include <cstdint>

// All of the library's use of Eigen, behind a header that seldom changes, because it is slow to compile.
// Matrices are column-major without gaps; the contracts are those of DenseOps. Floats are widened to
// double, which halves the code.
namespace trainer::linalg {

template <class T>
struct EigenRoutines {
  using Size = std::int64_t;

  /// c [rows, columns] = a b, or a' b, where b is [inner, columns].
  static void multiply(const T* a, bool transpose_a, const T* b, T* c, Size rows, Size inner, Size columns);
  static bool cholesky(T* a, Size n);
  static void cholesky_solve(const T* l, T* b, Size n, Size right_sides);
  static void lu_solve(T* a, T* b, Size n, Size right_sides);
  static void qr(T* a, T* r, Size rows, Size columns);
  static bool symmetric_eigen(T* a, T* values, Size n);
  static bool svd(const T* a, T* u, T* values, T* vt, Size rows, Size columns);
};

}  // namespace trainer::linalg
