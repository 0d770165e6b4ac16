#include <trainer/linalg_eigen.hpp>

#include "support/test.hpp"

using namespace trainer::linalg;
using Eigen::MatrixXd;

TEST_CASE("Eigen's expressions are read in place where they can be") {
  MatrixXd a(4, 3);
  for (int i = 0; i < a.size(); ++i) a.data()[i] = i;
  const auto check = [](const auto& expression, bool copied) {
    const Matrix<double> operand = eigen::operand(expression);
    CHECK((operand.owner != nullptr) == copied);
    REQUIRE((operand.rows == expression.rows() && operand.columns == expression.cols()));
    for (int i = 0; i < operand.rows; ++i) {
      for (int j = 0; j < operand.columns; ++j) CHECK(operand(i, j) == expression(i, j));
    }
  };
  check(a, false);
  check(a.transpose(), false);
  check(a.block(1, 1, 2, 2), false);
  check(a.col(1), false);
  check(a.row(1), true);
  check(2 * a, true);
}

TEST_CASE("every operation takes and returns Eigen's types") {
  Solver solver;
  const MatrixXd a{{4, 2}, {2, 10}}, x{{1}, {-1}}, b{{2}, {-8}};
  const MatrixXd l = eigen::cholesky(solver, a).l;
  CHECK(l.isApprox(MatrixXd{{2, 0}, {1, 3}}));
  CHECK(eigen::cholesky_solve(solver, l, b).x.isApprox(x));
  CHECK(eigen::lu_solve(solver, a, b).x.isApprox(x));
  CHECK(eigen::least_squares(solver, a, b).x.isApprox(x));
  const auto qr = eigen::qr(solver, a);
  CHECK(qr.q.lazyProduct(qr.r).isApprox(a));
  const auto spectrum = eigen::symmetric_eigen(solver, a);
  CHECK(a.lazyProduct(spectrum.vectors).isApprox(spectrum.vectors * spectrum.values.asDiagonal()));
  const auto svd = eigen::svd(solver, a);
  CHECK(MatrixXd(svd.u * svd.values.asDiagonal()).lazyProduct(svd.vt).isApprox(a));
}
