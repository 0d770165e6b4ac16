#pragma once

#include <algorithm>
#include <cstdint>

namespace trainer::internal::cpu {

template <class T>
constexpr T divide_up(T count, std::type_identity_t<T> unit) {
  return (count + unit - 1) / unit;
}

template <class T>
constexpr T round_up(T count, std::type_identity_t<T> unit) {
  return divide_up(count, unit) * unit;
}

/// A stride of whole cache lines that keeps neighbouring rows out of each other's cache sets.
constexpr std::int64_t spread_stride(std::int64_t columns) {
  const std::int64_t stride = round_up(columns, 16);
  return stride % 256 == 0 ? stride + 16 : stride;
}

/// Neighbouring rows, columns or items.
struct Interval {
  int first = 0;
  int count = 0;

  constexpr int end() const { return first + count; }

  /// The `part`-th of `parts` nearly equal pieces, cut at multiples of `unit`.
  constexpr Interval piece(int part, int parts, int unit = 1) const {
    const std::int64_t units = divide_up(count, unit);
    const auto cut = [&](int at) {
      return static_cast<int>(std::min<std::int64_t>(units * at / parts * unit, count));
    };
    return {first + cut(part), cut(part + 1) - cut(part)};
  }
};

/// Rows that lie `stride` apart.
template <class T>
struct Matrix {
  T* data = nullptr;
  std::int64_t stride = 0;

  T* operator[](std::int64_t row) const { return data + row * stride; }
  Matrix from(std::int64_t row, std::int64_t column) const { return {(*this)[row] + column, stride}; }
  operator Matrix<const T>() const { return {data, stride}; }
};

/// Chosen rows of a matrix, which is how work skips padding.
template <class T>
struct Selection {
  Matrix<T> matrix;
  const std::int32_t* rows = nullptr;  ///< Null for all, in order.

  T* operator[](std::int64_t row) const { return matrix[rows == nullptr ? row : rows[row]]; }
  Selection from(std::int64_t row, std::int64_t column) const {
    return rows == nullptr ? Selection{matrix.from(row, column)}
                           : Selection{matrix.from(0, column), rows + row};
  }
};

/// The right side of a GEMM, packed as [panel, depth, VectorKernels::panel_width] with zeros after the
/// last column, so that the GEMM reads it in order.
struct Panels {
  float* data = nullptr;
  int depth = 0;

  /// From a column that starts a panel.
  Panels from(std::int64_t column) const { return {data + column * depth, depth}; }
};

}  // namespace trainer::internal::cpu
