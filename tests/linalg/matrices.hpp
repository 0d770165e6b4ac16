#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <trainer/linalg.hpp>

// Plain matrices in double, to make inputs from and to check results with.
namespace test {

struct Table {
  std::int64_t rows = 0, columns = 0;
  std::vector<double> values = std::vector<double>(rows * columns);  ///< Row-major.

  double& operator()(std::int64_t i, std::int64_t j) { return values[i * columns + j]; }
  double operator()(std::int64_t i, std::int64_t j) const { return values[i * columns + j]; }
};

Table operator*(const Table& a, const Table& b);
Table operator*(Table a, double factor);
Table operator+(Table a, const Table& b);
Table operator-(const Table& a, const Table& b);
Table transpose(const Table& a);
Table identity(std::int64_t n);
Table diagonal(const Table& values);
/// The Frobenius norm, safe from overflow; NaN if an entry is.
double norm(const Table& a);

/// Uniform in [-1, 1).
Table random_table(std::int64_t rows, std::int64_t columns, std::uint64_t seed);
/// With singular values that fall evenly on a log scale from 1 to `smallest`, and are zero past `rank`. A
/// symmetric one has them as eigenvalues.
Table graded(std::int64_t rows, std::int64_t columns, double smallest, std::int64_t rank, bool symmetric,
             std::uint64_t seed);
/// Symmetric, with a dominant diagonal; made in quadratic time.
Table definite(std::int64_t n, std::uint64_t seed);

template <class T>
Table table_of(const trainer::linalg::View<T>& view) {
  Table table{view.rows, view.columns};
  for (std::int64_t i = 0; i < view.rows; ++i) {
    for (std::int64_t j = 0; j < view.columns; ++j) table(i, j) = view(i, j);
  }
  return table;
}

/// A table rounded to T, in that order, with `gap` NaNs after each row or column.
template <class T>
trainer::linalg::Matrix<T> matrix_of(const Table& table,
                                     trainer::linalg::Order order = trainer::linalg::Order::row_major,
                                     std::int64_t gap = 0);

}  // namespace test
