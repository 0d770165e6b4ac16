#include "routines.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <algorithm>
#include <cmath>
#include <limits>

namespace trainer::linalg {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr int thin = Eigen::ComputeThinU | Eigen::ComputeThinV;

template <class T>
MatrixXd widen(const T* from, Index rows, Index columns) {
  MatrixXd wide(rows, columns);
  std::copy_n(from, wide.size(), wide.data());
  return wide;
}

template <class Wide, class T>
void narrow(const Wide& from, T* to) {
  std::transform(from.data(), from.data() + from.size(), to, [](double x) { return static_cast<T>(x); });
}

struct Decomposition {
  MatrixXd u, v;
  VectorXd values;
};

template <class Svd>
bool take(const Svd& svd, Decomposition& result) {
  if (svd.info() != Eigen::Success) return false;
  result = {svd.matrixU(), svd.matrixV(), svd.singularValues()};
  return true;
}

/// Tries the factors on one vector, in quadratic time.
bool is_sound(const MatrixXd& a, const Decomposition& svd) {
  VectorXd x(a.cols());
  for (Index i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<double>(i + 1));
  const double bound = 8 * static_cast<double>(a.rows()) * std::numeric_limits<double>::epsilon() * x.norm();
  const VectorXd vx = svd.v * x;
  const VectorXd ux = svd.u * x;
  const VectorXd scaled = svd.values.cwiseProduct(x);
  const auto near = [](const VectorXd& p, const VectorXd& q, double most) { return (p - q).norm() <= most; };
  return near(a * vx, svd.u * scaled, bound * svd.values[0]) && near(svd.v.transpose() * vx, x, bound) &&
         near(svd.u.transpose() * ux, x, bound);
}

/// Eigen's divide and conquer can lose accuracy on clustered values, and still report success. Jacobi's
/// method is far slower and doesn't.
bool decompose(const MatrixXd& a, Decomposition& result) {
#if EIGEN_VERSION_AT_LEAST(3, 4, 90)
  if (take(Eigen::BDCSVD<MatrixXd, thin>(a), result) && is_sound(a, result)) return true;
  return take(Eigen::JacobiSVD<MatrixXd, thin>(a), result);
#else
  if (take(Eigen::BDCSVD<MatrixXd>(a, thin), result) && is_sound(a, result)) return true;
  return take(Eigen::JacobiSVD<MatrixXd>(a, thin), result);
#endif
}

}  // namespace

template <class T>
void EigenRoutines<T>::multiply(const T* a, bool transpose_a, const T* b, T* c, Size rows, Size inner,
                                Size columns) {
  const MatrixXd left = transpose_a ? MatrixXd(widen(a, inner, rows).transpose()) : widen(a, rows, inner);
  narrow(MatrixXd(left * widen(b, inner, columns)), c);
}

template <class T>
bool EigenRoutines<T>::cholesky(T* a, Size n) {
  const Eigen::LLT<MatrixXd> factors(widen(a, n, n));
  narrow(factors.matrixLLT(), a);
  return factors.info() == Eigen::Success;
}

template <class T>
void EigenRoutines<T>::cholesky_solve(const T* l, T* b, Size n, Size right_sides) {
  const MatrixXd factor = widen(l, n, n);
  MatrixXd x = widen(b, n, right_sides);
  factor.triangularView<Eigen::Lower>().solveInPlace(x);
  factor.transpose().triangularView<Eigen::Upper>().solveInPlace(x);
  narrow(x, b);
}

template <class T>
void EigenRoutines<T>::lu_solve(T* a, T* b, Size n, Size right_sides) {
  const Eigen::PartialPivLU<MatrixXd> factors(widen(a, n, n));
  narrow(factors.matrixLU(), a);
  narrow(MatrixXd(factors.solve(widen(b, n, right_sides))), b);
}

template <class T>
void EigenRoutines<T>::qr(T* a, T* r, Size rows, Size columns) {
  const Size shorter = std::min(rows, columns);
  const Eigen::HouseholderQR<MatrixXd> factors(widen(a, rows, columns));
  for (Size j = 0; j < columns; ++j) {
    for (Size i = 0; i < shorter; ++i)
      r[j * shorter + i] = i <= j ? static_cast<T>(factors.matrixQR()(i, j)) : 0;
  }
  MatrixXd q = MatrixXd::Identity(rows, shorter);
  factors.householderQ().applyThisOnTheLeft(q);
  narrow(q, a);
}

template <class T>
bool EigenRoutines<T>::symmetric_eigen(T* a, T* values, Size n) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(widen(a, n, n));
  if (solver.info() != Eigen::Success) return false;
  narrow(solver.eigenvalues(), values);
  narrow(solver.eigenvectors(), a);
  return true;
}

template <class T>
bool EigenRoutines<T>::svd(const T* a, T* u, T* values, T* vt, Size rows, Size columns) {
  Decomposition result;
  if (!decompose(widen(a, rows, columns), result)) return false;
  narrow(result.u, u);
  narrow(result.values, values);
  narrow(MatrixXd(result.v.transpose()), vt);
  return true;
}

template struct EigenRoutines<float>;
template struct EigenRoutines<double>;

}  // namespace trainer::linalg
