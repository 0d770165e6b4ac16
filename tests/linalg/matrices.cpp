#include "matrices.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "internal/random.hpp"

namespace test {
namespace {

/// Multiplies from the left by a random reflection.
void reflect(Table& a, std::uint64_t seed) {
  const Table v = random_table(a.rows, 1, seed);
  a = a - v * (transpose(v) * a) * (2 / (norm(v) * norm(v)));
}

}  // namespace

Table operator*(const Table& a, const Table& b) {
  Table c{a.rows, b.columns};
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t k = 0; k < a.columns; ++k) {
      for (std::int64_t j = 0; j < b.columns; ++j) c(i, j) += a(i, k) * b(k, j);
    }
  }
  return c;
}

Table operator*(Table a, double factor) {
  for (double& value : a.values) value *= factor;
  return a;
}

Table operator+(Table a, const Table& b) {
  if (a.rows != b.rows || a.columns != b.columns) throw std::logic_error("the shapes differ");
  for (std::size_t i = 0; i < a.values.size(); ++i) a.values[i] += b.values[i];
  return a;
}

Table operator-(const Table& a, const Table& b) { return b * -1.0 + a; }

Table transpose(const Table& a) {
  return table_of(trainer::linalg::View<double>{a.values.data(), a.rows, a.columns}.transposed());
}

Table identity(std::int64_t n) { return diagonal({n, 1, std::vector<double>(n, 1)}); }

Table diagonal(const Table& values) {
  Table a{values.rows, values.rows};
  for (std::int64_t i = 0; i < a.rows; ++i) a(i, i) = values(i, 0);
  return a;
}

double norm(const Table& a) {
  double peak = std::numeric_limits<double>::min(), sum = 0;
  for (const double value : a.values) peak = std::max(peak, std::abs(value));
  for (const double value : a.values) sum += (value / peak) * (value / peak);
  return peak * std::sqrt(sum);
}

Table random_table(std::int64_t rows, std::int64_t columns, std::uint64_t seed) {
  Table a{rows, columns};
  for (std::size_t i = 0; i < a.values.size(); ++i)
    a.values[i] = static_cast<double>(trainer::internal::mix(seed, i) >> 11U) * 0x1p-52 - 1;
  return a;
}

Table graded(std::int64_t rows, std::int64_t columns, double smallest, std::int64_t rank, bool symmetric,
             std::uint64_t seed) {
  Table a{rows, columns};
  for (std::int64_t i = 0; i < rank; ++i)
    a(i, i) =
        std::pow(smallest, static_cast<double>(i) / static_cast<double>(std::max<std::int64_t>(rank - 1, 1)));
  for (int side = 0; side < 2 && !a.values.empty(); ++side) {
    for (int i = 0; i < 6; ++i) reflect(a, 100 * seed + i + (symmetric ? 0 : 10 * side));
    a = transpose(a);
  }
  return symmetric ? (a + transpose(a)) * 0.5 : a;
}

Table definite(std::int64_t n, std::uint64_t seed) {
  const Table a = random_table(n, n, seed);
  return a + transpose(a) + identity(n) * (2.0 * static_cast<double>(n) + 1);
}

template <class T>
trainer::linalg::Matrix<T> matrix_of(const Table& table, trainer::linalg::Order order, std::int64_t gap) {
  const bool by_rows = order == trainer::linalg::Order::row_major;
  const std::int64_t stride = (by_rows ? table.columns : table.rows) + gap;
  const auto values = std::make_shared<std::vector<T>>(stride * (by_rows ? table.rows : table.columns),
                                                       std::numeric_limits<T>::quiet_NaN());
  const trainer::linalg::View<T> view{values->data(), table.rows, table.columns, order, gap > 0 ? stride : 0};
  for (std::int64_t i = 0; i < table.rows; ++i) {
    for (std::int64_t j = 0; j < table.columns; ++j)
      (*values)[i * view.row_step() + j * view.column_step()] = static_cast<T>(table(i, j));
  }
  return {view, values};
}

template trainer::linalg::Matrix<float> matrix_of(const Table&, trainer::linalg::Order, std::int64_t);
template trainer::linalg::Matrix<double> matrix_of(const Table&, trainer::linalg::Order, std::int64_t);

}  // namespace test
