#include "contract.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/test.hpp"

namespace test {
namespace {

using namespace trainer::linalg;
using trainer::Location;

template <class T>
Results dispatch(Solver& solver, Operation operation, const View<T>& a, const View<T>& b,
                 const LeastSquaresOptions& fit) {
  const auto results = [&](const Plan& plan, std::initializer_list<Matrix<T>> parts, std::int64_t rank = 0) {
    Results made{{}, rank, plan, parts.begin()->location};
    for (const Matrix<T>& part : parts) made.parts.push_back(table_of(solver.to_host(part)));
    return made;
  };
  if (operation == Operation::cholesky) {
    const auto [l, plan] = solver.cholesky(a);
    return results(plan, {l});
  }
  if (operation == Operation::qr) {
    const auto [q, r, plan] = solver.qr(a);
    return results(plan, {q, r});
  }
  if (operation == Operation::symmetric_eigen) {
    const auto [values, vectors, plan] = solver.symmetric_eigen(a);
    return results(plan, {values, vectors});
  }
  if (operation == Operation::svd) {
    const auto [u, values, vt, plan] = solver.svd(a);
    return results(plan, {u, values, vt});
  }
  const auto [x, rank, plan] = operation == Operation::lu_solve        ? solver.lu_solve(a, b)
                               : operation == Operation::least_squares ? solver.least_squares(a, b, fit)
                                                                       : solver.cholesky_solve(a, b);
  return results(plan, {x}, rank);
}

template <class T>
Results call_in(Caller& call, Operation operation, const Table& a, const Table& b,
                const LeastSquaresOptions& fit) {
  const auto place = [&](const Table& table, int way) {
    Matrix<T> matrix = matrix_of<T>(table, way % 2 == 0 ? Order::row_major : Order::column_major, way % 3);
    if (!call.upload || table.values.empty()) return matrix;
    const auto& values = *static_cast<const std::vector<T>*>(matrix.owner.get());
    matrix.owner = call.upload(values.data(), values.size() * sizeof(T));
    matrix.data = static_cast<const T*>(matrix.owner.get());
    matrix.location = Location::device;
    return matrix;
  };
  const auto same = [&](const Matrix<T>& matrix, const Table& table) {
    const Table now = table_of(call.solver->to_host(matrix)), before = table_of(matrix_of<T>(table));
    return now.values.empty() ||
           std::memcmp(now.values.data(), before.values.data(), now.values.size() * 8) == 0;
  };
  ++call.calls;
  const Matrix<T> first = place(a, call.calls), second = place(b, call.calls / 5);
  Results results = dispatch<T>(*call.solver, operation, first, second, fit);
  CHECK((same(first, a) && same(second, b)));
  if (call.expected && !a.values.empty()) {
    INFO(results.plan.why);
    CHECK(results.plan.where == *call.expected);
    CHECK(results.location == first.location);
  }
  return results;
}

Table lower_triangle(Table a) {
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = i + 1; j < a.columns; ++j) a(i, j) = 0;
  }
  return a;
}

bool has_no_negative_diagonal(const Table& a) {
  for (std::int64_t i = 0; i < std::min(a.rows, a.columns); ++i) {
    if (!(a(i, i) >= 0)) return false;
  }
  return true;
}

bool has_positive_peaks(const Table& a) {
  for (std::int64_t j = 0; j < a.columns; ++j) {
    double highest = 0, lowest = 0;
    for (std::int64_t i = 0; i < a.rows; ++i) {
      highest = std::max(highest, a(i, j));
      lowest = std::min(lowest, a(i, j));
    }
    if (highest < -0.998 * lowest) return false;
  }
  return true;
}

/// Large products are tried on a few vectors, which keeps the check quadratic.
Table probe(std::int64_t n) { return n <= 64 ? identity(n) : random_table(n, 3, 77); }

double skew(const Table& q) {
  const Table x = probe(q.columns);
  return norm(transpose(q) * (q * x) - x);
}

}  // namespace

Results Caller::operator()(Operation operation, const Table& a, const Table& b,
                           const LeastSquaresOptions& fit) {
  return wide ? call_in<double>(*this, operation, a, b, fit) : call_in<float>(*this, operation, a, b, fit);
}

Results check_operation(Caller& call, Operation operation, const Table& a) {
  INFO(to_string(operation) << " of " << a.rows << " x " << a.columns
                            << (call.wide ? " doubles" : " floats"));
  const double bound = 8 * static_cast<double>(std::max(a.rows, a.columns)) * call.epsilon(), size = norm(a);
  const Table b = random_table(a.rows, 3, 5), x = probe(a.columns);
  const bool solves = operation == Operation::cholesky_solve || operation == Operation::lu_solve ||
                      operation == Operation::least_squares;
  Results results = call(operation, a, solves ? b : Table{});
  const std::vector<Table>& part = results.parts;
  const auto check_product = [&](const Table& product) { CHECK(norm(product - a * x) <= bound * size); };
  switch (operation) {
    case Operation::cholesky:
      check_product(part[0] * (transpose(part[0]) * x));
      CHECK((part[0].values == lower_triangle(part[0]).values && has_no_negative_diagonal(part[0])));
      break;
    case Operation::cholesky_solve: {
      const Table l = lower_triangle(a);
      CHECK(norm(l * (transpose(l) * part[0]) - b) <= bound * norm(l) * norm(l) * norm(part[0]));
      break;
    }
    case Operation::lu_solve:
      CHECK(norm(a * part[0] - b) <= bound * size * norm(part[0]));
      break;
    case Operation::qr:
      check_product(part[0] * (part[1] * x));
      CHECK(skew(part[0]) <= bound);
      CHECK(part[0].columns == std::min(a.rows, a.columns));
      CHECK(transpose(part[1]).values == lower_triangle(transpose(part[1])).values);
      CHECK(has_no_negative_diagonal(part[1]));
      break;
    case Operation::least_squares:
      CHECK(norm(transpose(a) * (a * part[0] - b)) <= bound * size * (size * norm(part[0]) + norm(b)));
      break;
    case Operation::symmetric_eigen:
      check_product(part[1] * (diagonal(part[0]) * (transpose(part[1]) * x)));
      CHECK(skew(part[1]) <= bound);
      CHECK((std::is_sorted(part[0].values.begin(), part[0].values.end()) && has_positive_peaks(part[1])));
      break;
    case Operation::svd:
      check_product(part[0] * (diagonal(part[1]) * (part[2] * x)));
      CHECK(skew(part[0]) <= bound);
      CHECK(skew(transpose(part[2])) <= bound);
      CHECK(part[1].rows == std::min(a.rows, a.columns));
      CHECK(std::is_sorted(part[1].values.rbegin(), part[1].values.rend()));
      CHECK((has_no_negative_diagonal(diagonal(part[1])) && has_positive_peaks(part[0])));
      break;
  }
  return results;
}

void check_accuracy(Caller& call, std::int64_t n) {
  const double ill = 1000 * call.epsilon(), huge = call.wide ? 1e200 : 1e30;
  const std::int64_t longer = 2 * n + 3;
  for (const auto& [rows, columns] : {std::pair{n, n}, {longer, n}, {n, longer}}) {
    const Table random = random_table(rows, columns, rows),
                thin = graded(rows, columns, 0.1, n / 2, false, 2);
    for (const Table& a : {random, graded(rows, columns, ill, n, false, 1), thin, random * 0.0, random * huge,
                           random * (1 / huge)}) {
      for (const Operation operation : {Operation::qr, Operation::svd, Operation::least_squares})
        check_operation(call, operation, a);
    }
    // The shortest solution has no part in the null space: solving for its own image returns it.
    const Table x = transpose(thin) * random_table(rows, 2, 3);
    const Results shortest = call(Operation::least_squares, thin, thin * x);
    CHECK(shortest.rank == n / 2);
    CHECK(norm(shortest.parts[0] - x) <= 80 * static_cast<double>(longer) * call.epsilon() * norm(x));

    const Table b = random_table(rows, 2, 4),
                damped = call(Operation::least_squares, thin, b, {0.5}).parts[0];
    CHECK(norm(transpose(thin) * (thin * damped - b) + damped * 0.5) <=
          8 * static_cast<double>(longer) * call.epsilon() * norm(b));
  }

  const Table plain = definite(n, 6), hard = graded(n, n, ill, n, true, 7);
  for (const Table& a : {plain, hard, plain * huge, plain * (1 / huge)}) {
    check_operation(call, Operation::cholesky_solve, check_operation(call, Operation::cholesky, a).parts[0]);
    check_operation(call, Operation::lu_solve, a);
    check_operation(call, Operation::symmetric_eigen, a);
  }
  for (const Table& a : {plain * 0.0, graded(n, n, 1, n / 2, true, 8), hard - identity(n) * 0.01})
    check_operation(call, Operation::symmetric_eigen, a);
  check_operation(call, Operation::lu_solve, random_table(n, n, 9));
  check_operation(call, Operation::lu_solve, graded(n, n, ill, n, false, 10));
}

void check_errors(Caller& call) {
  const Table good = definite(5, 1), b = random_table(5, 2, 2);
  for (const double bad :
       {std::numeric_limits<double>::quiet_NaN(), -std::numeric_limits<double>::infinity()}) {
    Table spoilt = good, above = good, spoilt_b = b;
    spoilt(4, 2) = above(2, 4) = spoilt_b(4, 1) = bad;
    for (const auto& [row, column] : {std::pair{0, 0}, {149, 0}, {149, 148}, {149, 149}}) {
      Table sparse = identity(150);
      sparse(row, column) = -bad;
      CHECK_ERROR(call(Operation::cholesky, sparse), NotFinite, "NaN");
      // A routine may skip the products with a zero of x, and so miss the entry.
      for (const Table& right : {random_table(150, 1, 4), Table{150, 1}, identity(150)})
        CHECK_ERROR(call(Operation::cholesky_solve, sparse, right), NotFinite, "l holds a NaN");
    }
    for (const Operation operation : all_operations)
      CHECK_ERROR(call(operation, spoilt, b), NotFinite, "NaN");
    for (const Operation operation :
         {Operation::cholesky_solve, Operation::lu_solve, Operation::least_squares})
      CHECK_ERROR(call(operation, good, spoilt_b), NotFinite, "b holds a NaN");
    for (const Operation operation :
         {Operation::cholesky, Operation::cholesky_solve, Operation::symmetric_eigen})
      CHECK(call(operation, above, b).parts[0].values == call(operation, good, b).parts[0].values);
  }

  const Table counting{3, 3, {1, 2, 3, 4, 5, 6, 7, 8, 9}}, tenths = counting * 0.1, ones{3, 1, {1, 1, 1}};
  for (const Table& a : {counting, tenths, Table{3, 3}})
    CHECK_ERROR(call(Operation::lu_solve, a, ones), Singular, "least_squares");
  CHECK_ERROR(call(Operation::lu_solve, graded(40, 40, 1, 20, false, 3), Table{40, 1}), Singular, "singular");
  CHECK_ERROR(call(Operation::cholesky_solve, Table{3, 3}, ones), Singular, "diagonal");
  for (const Table& a :
       {good * -1.0, Table{3, 3}, Table{2, 2, {1, 2, 2, 1}}, Table{2, 2, {0.3, 0.3, 0.3, 0.3}}})
    CHECK_ERROR(call(Operation::cholesky, a), NotPositiveDefinite, "add to its diagonal");

  // Bad scaling alone is no error, until the answer leaves the range.
  const double tiny = call.wide ? 1e-200 : 1e-30;
  const Table uneven{2, 2, {1, 0, 0, tiny}};
  check_operation(call, Operation::cholesky, uneven);
  check_operation(call, Operation::lu_solve, uneven);
  CHECK_ERROR(call(Operation::lu_solve, uneven, Table{2, 1, {1, 1 / tiny}}), NotFinite, "overflows");
  const Table brim{4, 4, std::vector<double>(16, call.wide ? 1.5e308 : 3e38)};
  for (const Operation operation : {Operation::qr, Operation::symmetric_eigen, Operation::svd})
    CHECK_ERROR(call(operation, brim), NotFinite, "overflows");

  CHECK(check_operation(call, Operation::svd, Table{16, 4}).parts[1].values == std::vector<double>(4));
  for (const Operation operation : {Operation::cholesky_solve, Operation::lu_solve, Operation::least_squares})
    CHECK(call(operation, good, Table{5, 0}).parts[0].rows == 5);
}

void check_scaling(Caller& call) {
  const auto check_ones = [&](Operation operation, const Table& a, double tolerance) {
    INFO(to_string(operation) << " of " << a.rows << " x " << a.columns << " that starts with " << a(0, 0));
    const Table ones{a.columns, 1, std::vector<double>(a.columns, 1)};
    const Results results = call(operation, a, a * ones);
    CHECK(results.rank == a.columns);
    CHECK(norm(results.parts[0] - ones) <= tolerance * norm(ones));
  };
  const double eps = call.epsilon(), large = call.wide ? 1e17 : 1e8;
  for (const double size : {call.wide ? 1e-307 : 1e-37, call.wide ? 8e307 : 1.5e38}) {
    for (const Operation operation : {Operation::lu_solve, Operation::least_squares})
      check_ones(operation, Table{2, 2, {1, 1, 1, 1.01}} * size, 1000 * eps);
  }
  check_ones(Operation::lu_solve, {2, 2, {large, large, 1, 2}}, 8 * eps);
  check_ones(Operation::lu_solve, {2, 2, {2, large, 1, 1}}, 8 * eps);  // the larger pivot is the wrong one
  if (!call.wide) check_ones(Operation::least_squares, {2, 2, {large, large, 1, 2}}, 1e-5);
  const Table x =
      call(Operation::lu_solve, {3, 3, {1, 1, 0, 1, 2, 1e30, 0, 0, 1}}, {3, 1, {2, 4, 1e-30}}).parts[0];
  CHECK(norm(diagonal({3, 1, {1, 1, 1e30}}) * x - Table{3, 1, {1, 1, 1}}) <= 8 * eps);
  Table rows = definite(140, 1), singular = graded(140, 140, 1, 70, false, 2);
  for (std::size_t i = 0; i < rows.values.size(); ++i) {
    const double unit = std::pow(10.0, static_cast<int>(i / 140 * 7 % 41) - 20);
    rows.values[i] *= unit;
    singular.values[i] *= unit;
  }
  check_ones(Operation::lu_solve, rows, 100 * eps);
  CHECK_ERROR(call(Operation::lu_solve, singular, Table{140, 1}), Singular, "singular");

  const double far = call.wide ? 1e250 : 1e25;
  const Table r = call(Operation::qr, {2, 2, {3 * far, 1 / far, 4 * far, 3 / far}}).parts[1];
  CHECK(norm(r * diagonal({2, 1, {1 / far, far}}) - Table{2, 2, {5, 3, 0, 1}}) <= 40 * eps);

  // A feature in small units counts, and one that only rounding tells from the others doesn't.
  const Table features = random_table(50, 2, 3), b = features * Table{2, 1, {1, 1}};
  CHECK(std::abs(call(Operation::least_squares, features * Table{2, 2, {1e4, 0, 0, 1e-5}}, b).parts[0](1, 0) /
                     1e5 -
                 1) < 1e-4);
  CHECK(call(Operation::least_squares, features * Table{2, 3, {1e4, 0, 3e3, 0, 1, 0}}, b).rank == 2);
}

void check_decades(Caller& call, std::int64_t n) {
  for (const int seed : {0, 1}) {
    Table v = random_table(n, 1, seed);
    for (std::int64_t i = 0; i < n; ++i)
      v(i, 0) = std::pow(10.0, seed == 0 ? -7.0 * i / (n - 1) : 3.5 * v(i, 0));
    const Table a = v * transpose(v), x = probe(n);
    for (const Operation operation : {Operation::symmetric_eigen, Operation::svd, Operation::qr}) {
      INFO(to_string(operation) << " with seed " << seed << (call.wide ? " in double" : " in float"));
      const std::vector<Table> part = call(operation, a).parts;
      const Table& q = part[operation == Operation::symmetric_eigen ? 1 : 0];
      const Table rest = operation == Operation::qr    ? part[1] * x
                         : operation == Operation::svd ? diagonal(part[1]) * (part[2] * x)
                                                       : diagonal(part[0]) * (transpose(q) * x);
      CHECK(norm(q * rest - a * x) <= 80 * call.epsilon() * norm(a));
      CHECK(skew(q) <= 80 * call.epsilon() * norm(q));
    }
  }
}

void check_repeated_rows(Caller& call, std::int64_t rows) {
  const Table x{3, 1, {1, -2, 3}}, turn = graded(3, 3, 1e-4, 3, false, 1),
                                   some = random_table(1000, 3, 2) * turn;
  const Table flat = random_table(1000, 3, 2) * graded(3, 3, 0.1, 2, false, 3);
  const auto repeated = [&](const Table& block) {
    Table all{rows, 3};
    for (std::size_t i = 0; i < all.values.size(); ++i) all.values[i] = block.values[i % block.values.size()];
    return all;
  };
  const Table a = repeated(some);
  const Results fit = call(Operation::least_squares, a, a * x);
  CHECK(fit.rank == 3);
  CHECK(norm(fit.parts[0] - x) <= (call.wide ? 1e-9 : 1e-3) * norm(x));
  CHECK(call(Operation::least_squares, repeated(flat), Table{rows, 1}).rank == 2);
}

void check_agreement(Caller& call, std::int64_t n) {
  Solver eigen({.placement = Placement::cpu, .repeatable = true});
  Caller reference{&eigen};
  const Table square = graded(n, n, 0.1, n, true, 1), tall = graded(n + 9, n, 0.1, n, false, 2);
  const auto compare = [&](Operation operation, const Table& a) {
    INFO(to_string(operation));
    const Table b = random_table(a.rows, 2, 3);
    const Results ours = call(operation, a, b), theirs = reference(operation, a, b);
    // Vectors move by the rounding over the gap between values, which is about 0.2 / n.
    const double bound = 200 * static_cast<double>(n) * call.epsilon();
    for (std::size_t i = 0; i < ours.parts.size(); ++i)
      CHECK(norm(ours.parts[i] - theirs.parts[i]) <= bound * norm(theirs.parts[i]));
  };
  for (const Operation operation : all_operations) compare(operation, square);
  for (const Operation operation : {Operation::qr, Operation::least_squares, Operation::svd}) {
    compare(operation, tall);
    compare(operation, transpose(tall));
  }
  compare(Operation::symmetric_eigen, {2, 2, {2, 1, 1, 2}});  // the entries of each vector tie
}

}  // namespace test
