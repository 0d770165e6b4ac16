#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// The steps that linalg builds its factorisations from. Checks, signs and shapes are settled once, above
// this interface, so they can't differ between devices.
namespace trainer::internal {

/// Column-major without gaps. Only the `b` of lu_solve may be empty.
template <class T>
struct Dense {
  T* data;
  std::int64_t rows, columns;
};

template <class T>
struct Strided {
  const T* data;
  std::int64_t rows, columns, row_step, column_step;
};

/// The triangles include the diagonal.
enum class Part { all, lower, upper };
/// What a copy does with the elements outside its part.
enum class Rest { zeroed, left };
enum class Along { rows, columns };
enum class Routine { cholesky, cholesky_solve, lu_solve, qr, symmetric_eigen, svd };

/// Entries within this factor of a column's largest count as tied with it, so that rounding picks no sign.
inline constexpr float tie_factor = 0.999F;

/// Matrices and pointers lie in the device's memory and spans on the host. Spans are complete on return.
template <class T>
class DenseOps {
 public:
  virtual ~DenseOps() = default;

  /// Copies a part, and reads nothing else. `from` may be `to` itself.
  virtual void copy(Strided<T> from, Dense<T> to, Part part, Rest rest) = 0;
  /// The largest magnitude in that part of each column; not finite if an entry isn't.
  virtual void magnitudes(Dense<T> a, Part part, T* largest) = 0;
  /// The same for each whole row.
  virtual void row_magnitudes(Dense<T> a, T* largest) = 0;
  /// For each column, -1 if the first entry tied for the largest magnitude is negative, and else 1.
  virtual void signs(Dense<T> a, std::span<T> signs) = 0;
  /// Multiplies each row, or each column, by its factor.
  virtual void scale(Dense<T> a, Along along, std::span<const T> factors) = 0;
  /// c = a b, or a' b.
  virtual void multiply(Dense<T> a, bool transpose_a, Dense<T> b, Dense<T> c) = 0;

  /// Replaces the lower triangle by the factor; ignores the rest, and may spoil it. If a pivot isn't
  /// positive, it returns false or makes the first entry NaN, which spares a GPU one wait.
  virtual bool cholesky(Dense<T> a) = 0;
  /// `b` becomes arbitrary if an entry isn't finite or a pivot is zero.
  virtual void cholesky_solve(Dense<T> l, Dense<T> b) = 0;
  /// Leaves u in the upper triangle of `a`, and in `b` the solution, which is arbitrary if a pivot is zero.
  virtual void lu_solve(Dense<T> a, Dense<T> b) = 0;
  /// Leaves q in the first r.rows columns of `a`.
  virtual void qr(Dense<T> a, Dense<T> r) = 0;
  /// Reads the lower triangle, and leaves the vectors in `a`. False if it doesn't converge.
  virtual bool symmetric_eigen(Dense<T> a, T* values) = 0;
  /// Thin, for rows >= columns; spoils `a`. False if it doesn't converge.
  virtual bool svd(Dense<T> a, Dense<T> u, T* values, Dense<T> vt) = 0;

  /// The bytes that a routine takes beside its arguments, while it runs.
  virtual std::size_t workspace(Routine routine, std::int64_t rows, std::int64_t columns,
                                std::int64_t right_sides) = 0;
};

}  // namespace trainer::internal
