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
MatrixXd widen(internal::Dense<T> from) {
  MatrixXd wide(from.rows, from.columns);
  std::copy_n(from.data, wide.size(), wide.data());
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
void EigenOps<T>::multiply(Dense a, bool transpose_a, Dense b, Dense c) {
  const MatrixXd left = transpose_a ? MatrixXd(widen(a).transpose()) : widen(a);
  narrow(MatrixXd(left * widen(b)), c.data);
}

template <class T>
bool EigenOps<T>::cholesky(Dense a) {
  const Eigen::LLT<MatrixXd> factors(widen(a));
  narrow(factors.matrixLLT(), a.data);
  return factors.info() == Eigen::Success;
}

template <class T>
void EigenOps<T>::cholesky_solve(Dense l, Dense b) {
  const MatrixXd factor = widen(l);
  MatrixXd x = widen(b);
  factor.triangularView<Eigen::Lower>().solveInPlace(x);
  factor.transpose().triangularView<Eigen::Upper>().solveInPlace(x);
  narrow(x, b.data);
}

template <class T>
void EigenOps<T>::lu_solve(Dense a, Dense b) {
  const Eigen::PartialPivLU<MatrixXd> factors(widen(a));
  narrow(factors.matrixLU(), a.data);
  narrow(MatrixXd(factors.solve(widen(b))), b.data);
}

template <class T>
void EigenOps<T>::qr(Dense a, Dense r) {
  const Eigen::HouseholderQR<MatrixXd> factors(widen(a));
  for (Index j = 0; j < a.columns; ++j) {
    for (Index i = 0; i < r.rows; ++i)
      r.data[j * r.rows + i] = i <= j ? static_cast<T>(factors.matrixQR()(i, j)) : 0;
  }
  MatrixXd q = MatrixXd::Identity(a.rows, r.rows);
  factors.householderQ().applyThisOnTheLeft(q);
  narrow(q, a.data);
}

template <class T>
bool EigenOps<T>::symmetric_eigen(Dense a, T* values) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(widen(a));
  if (solver.info() != Eigen::Success) return false;
  narrow(solver.eigenvalues(), values);
  narrow(solver.eigenvectors(), a.data);
  return true;
}

template <class T>
bool EigenOps<T>::svd(Dense a, Dense u, T* values, Dense vt) {
  Decomposition result;
  if (!decompose(widen(a), result)) return false;
  narrow(result.u, u.data);
  narrow(result.values, values);
  narrow(MatrixXd(result.v.transpose()), vt.data);
  return true;
}

template class EigenOps<float>;
template class EigenOps<double>;

}  // namespace trainer::linalg
