// The public calls, each a job for the solver's state.
#include <trainer/linalg.hpp>

#include <utility>

#include "internal/state.hpp"

namespace trainer::linalg {

Solver::Solver(const SolverOptions& options)
    : state_(std::make_unique<State>(options, real_machine(nullptr, options))) {}
Solver::Solver(const Context& context, const SolverOptions& options)
    : state_(std::make_unique<State>(options, real_machine(std::make_shared<Context>(context), options))) {}
Solver::Solver(std::unique_ptr<State> state) : state_(std::move(state)) {}
Solver::Solver(Solver&&) noexcept = default;
Solver& Solver::operator=(Solver&&) noexcept = default;
Solver::~Solver() = default;

Plan Solver::plan(const Problem& problem) { return state_->plan(problem); }
void Solver::release() { state_->release(); }

template <Real T>
Cholesky<T> Solver::cholesky(const View<T>& a) {
  auto [parts, rank, plan] = state_->run<T>({Operation::cholesky, a});
  return {parts[0], std::move(plan)};
}

template <Real T>
Solution<T> Solver::cholesky_solve(const View<T>& l, const View<T>& b) {
  auto [parts, rank, plan] = state_->run<T>({Operation::cholesky_solve, l, b});
  return {parts[0], rank, std::move(plan)};
}

template <Real T>
Solution<T> Solver::lu_solve(const View<T>& a, const View<T>& b) {
  auto [parts, rank, plan] = state_->run<T>({Operation::lu_solve, a, b});
  return {parts[0], rank, std::move(plan)};
}

template <Real T>
Qr<T> Solver::qr(const View<T>& a) {
  auto [parts, rank, plan] = state_->run<T>({Operation::qr, a});
  return {parts[0], parts[1], std::move(plan)};
}

template <Real T>
Solution<T> Solver::least_squares(const View<T>& a, const View<T>& b, const LeastSquaresOptions& options) {
  auto [parts, rank, plan] = state_->run<T>({Operation::least_squares, a, b, options});
  return {parts[0], rank, std::move(plan)};
}

template <Real T>
SymmetricEigen<T> Solver::symmetric_eigen(const View<T>& a) {
  auto [parts, rank, plan] = state_->run<T>({Operation::symmetric_eigen, a});
  return {parts[0], parts[1], std::move(plan)};
}

template <Real T>
Svd<T> Solver::svd(const View<T>& a) {
  auto [parts, rank, plan] = state_->run<T>({Operation::svd, a});
  return {parts[0], parts[1], parts[2], std::move(plan)};
}

template <Real T>
Matrix<T> Solver::to_host(const Matrix<T>& matrix) {
  return matrix.location == Location::host ? matrix : state_->to_host(matrix);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define TRAINER_INSTANTIATE(T)                                                                            \
  template Cholesky<T> Solver::cholesky(const View<T>&);                                                  \
  template Solution<T> Solver::cholesky_solve(const View<T>&, const View<T>&);                            \
  template Solution<T> Solver::lu_solve(const View<T>&, const View<T>&);                                  \
  template Qr<T> Solver::qr(const View<T>&);                                                              \
  template Solution<T> Solver::least_squares(const View<T>&, const View<T>&, const LeastSquaresOptions&); \
  template SymmetricEigen<T> Solver::symmetric_eigen(const View<T>&);                                     \
  template Svd<T> Solver::svd(const View<T>&);                                                            \
  template Matrix<T> Solver::to_host(const Matrix<T>&);
// NOLINTEND(bugprone-macro-parentheses)

TRAINER_INSTANTIATE(float)
TRAINER_INSTANTIATE(double)

}  // namespace trainer::linalg
