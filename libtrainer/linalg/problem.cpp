// The shapes and sizes of a call, which are known before it runs.
#include <algorithm>
#include <cmath>

#include <trainer/detail/messages.hpp>

#include "internal/job.hpp"

namespace trainer::linalg {
namespace {

using internal::Routine;

// Far beyond any memory, and low enough that no sum of bytes overflows.
constexpr double max_elements = 0x1p52;

constexpr std::array<std::string_view, 4> placement_names{"auto", "gpu", "cpu", "isolated"};
constexpr std::array<std::string_view, 7> operation_names{
    "cholesky", "cholesky_solve", "lu_solve", "qr", "least_squares", "symmetric_eigen", "svd"};

std::size_t bytes_of(const Problem& problem, std::int64_t elements) {
  return static_cast<std::size_t>(elements) * (problem.double_precision ? sizeof(double) : sizeof(float));
}

bool has_right_sides(Operation operation) {
  return operation == Operation::cholesky_solve || operation == Operation::lu_solve ||
         operation == Operation::least_squares;
}

std::int64_t elements_of_b(const Problem& problem) {
  return has_right_sides(problem.operation) ? problem.rows * problem.right_sides : 0;
}

template <class T>
void check_view(const View<T>& view, const char* name) {
  if (view.rows == 0 || view.columns == 0) return;
  require(view.data != nullptr, name, " has elements but its data is null");
  const bool by_rows = view.order == Order::row_major;
  const std::int64_t run = by_rows ? view.columns : view.rows;
  require(view.stride == 0 || view.stride >= run, "the stride of ", name, " is ", view.stride,
          ", but each of its ", by_rows ? "rows" : "columns", " has ", run, " elements; give at least that");
}

}  // namespace

std::string_view to_string(Placement placement) { return placement_names.at(static_cast<int>(placement)); }
std::string_view to_string(Operation operation) { return operation_names.at(static_cast<int>(operation)); }

Placement parse_placement(std::string_view name) {
  return parse_name<Placement>("placement", name, placement_names);
}

Operation parse_operation(std::string_view name) {
  return parse_name<Operation>("operation", name, operation_names);
}

void check_problem(const Problem& problem) {
  const auto [operation, rows, columns, right_sides, wide, location, order] = problem;
  require(rows >= 0 && columns >= 0 && right_sides >= 0, "sizes can't be negative, but a is ", rows, " x ",
          columns, " and b has ", right_sides, " columns");
  const bool any_shape =
      operation == Operation::qr || operation == Operation::least_squares || operation == Operation::svd;
  require(any_shape || rows == columns, operation, " needs a square matrix, not ", rows, " x ", columns,
          "; qr, least_squares and svd take any shape");
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const double elements = real(rows) * real(columns) + (real(rows) + real(columns)) * (real(right_sides) + 1);
  require<OutOfMemory>(elements <= max_elements, operation, " of ", rows, " x ", columns, " with ",
                       right_sides, " right-hand sides is too large for any memory; check the sizes");
}

template <class T>
void check_job(const Job<T>& job) {
  check_problem(job.problem());
  require(!has_right_sides(job.operation) || job.b.rows == job.a.rows, "a has ", job.a.rows,
          " rows and b has ", job.b.rows, "; each right-hand side is one column of b");
  check_view(job.a, "a");
  check_view(job.b, "b");
  require(std::isfinite(job.fit.ridge) && job.fit.ridge >= 0, "the ridge is ", job.fit.ridge,
          "; give a finite number from 0 up");
  require(job.fit.tolerance < 1, "the tolerance is ", job.fit.tolerance, "; give a number below 1");
}

template void check_job(const Job<float>&);
template void check_job(const Job<double>&);

std::array<Extents, 3> result_extents(const Problem& problem) {
  const std::int64_t m = problem.rows, n = problem.columns, k = std::min(m, n);
  switch (problem.operation) {
    case Operation::cholesky:
      return {{{n, n}}};
    case Operation::qr:
      return {{{m, k}, {k, n}}};
    case Operation::symmetric_eigen:
      return {{{n, 1}, {n, n}}};
    case Operation::svd:
      return {{{m, k}, {k, 1}, {k, n}}};
    default:
      return {{{n, problem.right_sides}}};
  }
}

RoutineCall routine_of(const Problem& problem) {
  const std::int64_t m = problem.rows, n = problem.columns;
  switch (problem.operation) {
    case Operation::cholesky:
      return {Routine::cholesky, m, n, 0};
    case Operation::cholesky_solve:
      return {Routine::cholesky_solve, m, n, problem.right_sides};
    case Operation::lu_solve:
      return {Routine::lu_solve, m, n, problem.right_sides};
    case Operation::qr:
      return {Routine::qr, m, n, 0};
    case Operation::symmetric_eigen:
      return {Routine::symmetric_eigen, m, n, 0};
    default:
      return {Routine::svd, std::max(m, n), std::min(m, n), problem.right_sides};
  }
}

std::size_t operand_bytes(const Problem& problem) {
  return bytes_of(problem, problem.rows * problem.columns + elements_of_b(problem));
}

std::size_t result_bytes(const Problem& problem) {
  std::int64_t elements = 0;
  for (const Extents& part : result_extents(problem)) elements += part.rows * part.columns;
  return bytes_of(problem, elements);
}

std::size_t peak_bytes(const Problem& problem, Location memory, std::size_t workspace) {
  const std::int64_t m = problem.rows, n = problem.columns, k = std::min(m, n);
  const std::int64_t a = m * n, b = elements_of_b(problem);
  std::int64_t held = a + b + 2 * std::max({m, n, problem.right_sides});  // diagonals, signs and values
  if (problem.operation == Operation::qr) held += k * n + (m < n ? k * k : 0);
  if (routine_of(problem).routine == Routine::svd) held += a + k * k + (k + n) * problem.right_sides;
  // An operand from the host may arrive in the wrong order, and is then turned on the device.
  const std::int64_t arriving = memory == problem.location ? 0 : std::max(2 * a, a + 2 * b);
  return std::max(bytes_of(problem, arriving), bytes_of(problem, held) + workspace);
}

}  // namespace trainer::linalg
