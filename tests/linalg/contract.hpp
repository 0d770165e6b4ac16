#pragma once

#include <optional>

#include "matrices.hpp"

// What every placement must do, checked by one suite.
namespace test {

struct Results {
  std::vector<Table> parts;
  std::int64_t rank = 0;
  trainer::linalg::Plan plan;
  trainer::Location location = trainer::Location::host;
};

/// A solver, and the way in which operands reach it.
struct Caller {
  trainer::linalg::Solver* solver;
  bool wide = true;  ///< Double, else float.
  /// Moves bytes to the device; without it, operands stay on the host.
  std::function<std::shared_ptr<void>(const void*, std::size_t)> upload;
  /// If given, every call on a matrix with elements must run there.
  std::optional<trainer::linalg::Placement> expected;
  int calls = 0;  ///< Order and stride change from call to call.

  double epsilon() const { return wide ? 0x1p-52 : 0x1p-23; }
  /// Also checks that the operands are unchanged.
  Results operator()(trainer::linalg::Operation operation, const Table& a, const Table& b = {},
                     const trainer::linalg::LeastSquaresOptions& fit = {});
};

inline constexpr trainer::linalg::Operation all_operations[] = {trainer::linalg::Operation::cholesky,
                                                                trainer::linalg::Operation::cholesky_solve,
                                                                trainer::linalg::Operation::lu_solve,
                                                                trainer::linalg::Operation::qr,
                                                                trainer::linalg::Operation::least_squares,
                                                                trainer::linalg::Operation::symmetric_eigen,
                                                                trainer::linalg::Operation::svd};

/// Runs one operation, and checks its residuals, orthogonality and conventions.
Results check_operation(Caller& call, trainer::linalg::Operation operation, const Table& a);
/// Random, ill-conditioned, rank-deficient, zero and extremely scaled matrices of about that size.
void check_accuracy(Caller& call, std::int64_t n);
void check_errors(Caller& call);
/// Rows and columns in very different units, and entries at the ends of the range.
void check_scaling(Caller& call);
/// The factors of v v', for a v whose entries span seven decades.
void check_decades(Caller& call, std::int64_t n);
/// Repeating the rows of a regression changes neither its rank nor its answer.
void check_repeated_rows(Caller& call, std::int64_t rows);
/// The same results as Eigen's, entry by entry, where they are unique.
void check_agreement(Caller& call, std::int64_t n);

}  // namespace test
