#pragma once

#include <random>
#include <vector>

#include <trainer/linalg.hpp>

#include "timing.hpp"

// The inputs and the clock of the linear algebra benchmarks.
namespace trainer::bench {

/// Uniform entries, with a dominant diagonal for the operations that need a definite matrix.
template <class T>
linalg::Matrix<T> linalg_input(linalg::Operation operation, std::int64_t rows, std::int64_t columns) {
  using linalg::Operation;
  const auto values = std::make_shared<std::vector<T>>(rows * columns);
  std::mt19937 random(rows);
  for (T& value : *values) value = static_cast<T>(static_cast<double>(random()) * 0x1p-31 - 1);
  if (rows == columns && (operation == Operation::cholesky || operation == Operation::cholesky_solve)) {
    for (std::int64_t i = 0; i < rows; ++i) (*values)[i * rows + i] = static_cast<T>(rows + 1);
  }
  return {{values->data(), rows, columns, linalg::Order::column_major}, values};
}

template <class T>
linalg::Matrix<T> upload(const Context& context, linalg::Matrix<T> matrix) {
  const Shape words{matrix.rows * matrix.columns * static_cast<std::int64_t>(sizeof(T) / 4)};
  const auto tensor = std::make_shared<Tensor>(
      context.upload(Tensor::view(reinterpret_cast<const float*>(matrix.data), words)));
  matrix.data = static_cast<const T*>(tensor->address());
  matrix.location = Location::device;
  matrix.owner = tensor;
  return matrix;
}

template <class T>
linalg::Plan run(linalg::Solver& solver, linalg::Operation operation, const linalg::View<T>& a,
                 const linalg::View<T>& b) {
  using linalg::Operation;
  switch (operation) {
    case Operation::cholesky:
      return solver.cholesky(a).plan;
    case Operation::cholesky_solve:
      return solver.cholesky_solve(a, b).plan;
    case Operation::lu_solve:
      return solver.lu_solve(a, b).plan;
    case Operation::qr:
      return solver.qr(a).plan;
    case Operation::least_squares:
      return solver.least_squares(a, b).plan;
    case Operation::symmetric_eigen:
      return solver.symmetric_eigen(a).plan;
    default:
      return solver.svd(a).plan;
  }
}

/// The median of the times that `timed` returns, over a tenth of a second. The first call only
/// warms up, unless it takes so long that warming up can't matter.
double median_ms(const auto& timed) {
  const double first = timed();
  return first > 500 ? first : median_of(timed, 1, 101);
}

}  // namespace trainer::bench
