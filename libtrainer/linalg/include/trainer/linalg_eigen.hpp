#pragma once

// Opt-in and header-only: linalg for Eigen's types, with the caller's own Eigen (3.4 or later).
#include <Eigen/Core>

#include <trainer/linalg.hpp>

namespace trainer::linalg::eigen {

template <Real T>
using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
template <Real T>
using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;

/// Any Eigen expression as an operand. A matrix, block, map or transpose is read in place; what has gaps
/// within its rows and its columns, or no storage, is evaluated first.
template <class Expression, Real T = typename Expression::Scalar>
Matrix<T> operand(const Eigen::MatrixBase<Expression>& expression) {
  const Expression& a = expression.derived();
  if constexpr ((Expression::Flags & Eigen::DirectAccessBit) != 0) {
    const bool single = a.outerSize() <= 1;
    if (a.innerStride() == 1 && (single || a.outerStride() >= a.innerSize())) {
      const Order order = Expression::IsRowMajor ? Order::row_major : Order::column_major;
      return {{a.data(), a.rows(), a.cols(), order, single ? 0 : a.outerStride()}, nullptr};
    }
  }
  const auto copy = std::make_shared<Dense<T>>(a);
  return {{copy->data(), copy->rows(), copy->cols(), Order::column_major}, copy};
}

/// A result on the host as an Eigen expression, without a copy. It is valid while the result lives.
template <Real T>
Eigen::Map<const Dense<T>> map(const Matrix<T>& result) {
  if (result.location != Location::host || result.order != Order::column_major || result.stride != 0)
    throw InvalidArgument("only a result on the host can be mapped; use Solver::to_host");
  return {result.data, result.rows, result.columns};
}

// The results of <trainer/linalg.hpp>, in Eigen's types.
template <Real T>
struct Cholesky {
  Dense<T> l;
  Plan plan;
};

template <Real T>
struct Solution {
  Dense<T> x;
  std::int64_t rank = 0;
  Plan plan;
};

template <Real T>
struct Qr {
  Dense<T> q, r;
  Plan plan;
};

template <Real T>
struct SymmetricEigen {
  Vector<T> values;
  Dense<T> vectors;
  Plan plan;
};

template <Real T>
struct Svd {
  Dense<T> u;
  Vector<T> values;
  Dense<T> vt;
  Plan plan;
};

template <class A>
Cholesky<typename A::Scalar> cholesky(Solver& solver, const Eigen::MatrixBase<A>& a) {
  const auto [l, plan] = solver.cholesky(operand(a));
  return {map(l), plan};
}

template <class A, class B>
Solution<typename A::Scalar> cholesky_solve(Solver& solver, const Eigen::MatrixBase<A>& l,
                                            const Eigen::MatrixBase<B>& b) {
  const auto [x, rank, plan] = solver.cholesky_solve(operand(l), operand(b));
  return {map(x), rank, plan};
}

template <class A, class B>
Solution<typename A::Scalar> lu_solve(Solver& solver, const Eigen::MatrixBase<A>& a,
                                      const Eigen::MatrixBase<B>& b) {
  const auto [x, rank, plan] = solver.lu_solve(operand(a), operand(b));
  return {map(x), rank, plan};
}

template <class A>
Qr<typename A::Scalar> qr(Solver& solver, const Eigen::MatrixBase<A>& a) {
  const auto [q, r, plan] = solver.qr(operand(a));
  return {map(q), map(r), plan};
}

template <class A, class B>
Solution<typename A::Scalar> least_squares(Solver& solver, const Eigen::MatrixBase<A>& a,
                                           const Eigen::MatrixBase<B>& b,
                                           const LeastSquaresOptions& options = {}) {
  const auto [x, rank, plan] = solver.least_squares(operand(a), operand(b), options);
  return {map(x), rank, plan};
}

template <class A>
SymmetricEigen<typename A::Scalar> symmetric_eigen(Solver& solver, const Eigen::MatrixBase<A>& a) {
  const auto [values, vectors, plan] = solver.symmetric_eigen(operand(a));
  return {map(values), map(vectors), plan};
}

template <class A>
Svd<typename A::Scalar> svd(Solver& solver, const Eigen::MatrixBase<A>& a) {
  const auto [u, values, vt, plan] = solver.svd(operand(a));
  return {map(u), map(values), map(vt), plan};
}

}  // namespace trainer::linalg::eigen
