// Each public call is a job, which is planned, run where the plan says, and delivered.
#include <algorithm>
#include <cmath>
#include <new>
#include <optional>
#include <utility>

#include <trainer/detail/messages.hpp>

#include "internal/host_ops.hpp"
#include "internal/machine.hpp"
#include "internal/scope_exit.hpp"

namespace trainer::linalg {
namespace {

using detail::format_bytes;

/// In float, the rounding of sums over many rows would hide singular values that the data determine well.
bool is_solved_in_double(const Problem& problem) {
  return problem.operation == Operation::least_squares && !problem.double_precision;
}

/// A column-major copy of a host matrix, in another type.
template <class To, class From>
Matrix<To> converted(const View<From>& from, Memory& host) {
  Matrix<To> to = make_matrix<To>(host, from.rows, from.columns);
  constexpr std::int64_t band = 64;  // of rows, so that either order uses each cache line before losing it
  for (std::int64_t top = 0; top < from.rows; top += band) {
    for (std::int64_t j = 0; j < from.columns; ++j) {
      To* column = static_cast<To*>(to.owner.get()) + j * from.rows;
      for (std::int64_t i = top; i < std::min(top + band, from.rows); ++i)
        column[i] = static_cast<To>(from(i, j));
    }
  }
  return to;
}

template <class Kind>
bool is(const Error& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

}  // namespace

class [[gnu::visibility("hidden")]] Solver::State {
 public:
  State(const SolverOptions& options, Machine machine) : options_(options), machine_(std::move(machine)) {
    require(options.helper_timeout >= 0, "helper_timeout is ", options.helper_timeout,
            "; give seconds from 0 up");
    require(options.gpu >= -1, "gpu is ", options.gpu, "; give an ordinal, or -1");
  }

  Plan plan(const Problem& problem) {
    check_problem(problem);
    if (problem.location == Location::device) device();
    if (is_solved_in_double(problem)) {
      const Problem wide{problem.operation, problem.rows,       problem.columns, problem.right_sides, true,
                         Location::host,    Order::column_major};
      Plan plan = place(wide, options_, *machine_.gpu);
      require_host(wide, plan,
                   operand_bytes(wide) + (problem.location == Location::device ? operand_bytes(problem) : 0));
      return plan;
    }
    Plan plan = place(problem, options_, *machine_.gpu);
    require_host(problem, plan);
    return plan;
  }

  template <class T>
  Answer<T> run(const Job<T>& job) {
    check_job(job);
    if (job.b.location == Location::device) device();
    Plan plan = this->plan(job.problem());
    try {
      Answer<T> answer = solve(job, plan);
      deliver(answer, job.a.location, plan);
      if (machine_.log) {
        const bool failed = plan.reason == Reason::gpu_failed, crowded = plan.reason == Reason::no_room;
        machine_.log(failed ? LogLevel::warning : (crowded ? LogLevel::info : LogLevel::debug),
                     concat(to_string(job.operation), " of ", job.a.rows, " x ", job.a.columns, " ran on ",
                            to_string(plan.where), ": ", plan.why));
      }
      answer.plan = std::move(plan);
      return answer;
    } catch (const std::bad_alloc&) {
      throw OutOfMemory(concat("the host ran out of memory during ", to_string(job.operation),
                               "; free some, or solve a smaller problem"));
    }
  }

  template <class T>
  Matrix<T> to_host(const View<T>& matrix) {
    if (matrix.location == Location::host) return {matrix, nullptr};
    return copy_to(*machine_.host, matrix, device());
  }

  void release() const { machine_.gpu->release(); }

 private:
  Memory& device() const {
    require(machine_.device, "a matrix lies on the device; make the Solver from a Context on that device");
    return *machine_.device;
  }

  /// Fills in the host's figures, with `copies` bytes more than the problem's own, or throws OutOfMemory.
  void require_host(const Problem& problem, Plan& plan, std::size_t copies = 0) const {
    const bool fetched = problem.location == Location::device;
    if (plan.where == Placement::cpu) {
      const std::size_t workspace = problem.double_precision
                                        ? workspace_of(problem, *make_host_ops<double>(problem, options_))
                                        : workspace_of(problem, *make_host_ops<float>(problem, options_));
      plan.host_needed =
          peak_bytes(problem, Location::host, workspace) + (fetched ? operand_bytes(problem) : 0);
    } else if (plan.where == Placement::isolated) {
      plan.host_needed = 2 * (operand_bytes(problem) + result_bytes(problem));  // shared, and on either side
    } else {
      plan.host_needed = fetched ? 0 : result_bytes(problem);
    }
    plan.host_needed += copies;
    plan.host_available = machine_.host_available(plan.host_needed);
    if (plan.host_needed <= plan.host_available) return;
    throw OutOfMemory(concat(to_string(problem.operation), " of ", problem.rows, " x ", problem.columns,
                             " needs ", format_bytes(plan.host_needed), " of host memory, and ",
                             format_bytes(plan.host_available), " is available (placed on ",
                             to_string(plan.where), ": ", plan.why,
                             "); free memory, raise the limit, or solve a smaller problem"));
  }

  /// With the results where they were computed.
  template <class T>
  Answer<T> solve(const Job<T>& job, Plan& plan) {
    if constexpr (std::same_as<T, float>) {
      if (is_solved_in_double(job.problem())) return solve_in_double(job, plan);
    }
    if (plan.where != Placement::cpu) {
      if (std::optional<Answer<T>> answer = try_gpu(job, plan)) return std::move(*answer);
      require_host(job.problem(), plan);
    }
    const auto ops = make_host_ops<T>(job.problem(), options_);
    const Matrix<T> a = to_host(job.a), b = to_host(job.b);
    return compute(job.with(a, b), *ops, *machine_.host);
  }

  Answer<float> solve_in_double(const Job<float>& job, Plan& plan) {
    const Matrix<double> a = converted<double>(to_host(job.a), *machine_.host),
                         b = converted<double>(to_host(job.b), *machine_.host);
    const Answer<double> wide = solve(Job<double>{job.operation, a, b, job.fit, true}, plan);
    const Matrix<float> x = converted<float>(wide.parts[0], *machine_.host);
    if (std::any_of(x.data, x.data + x.rows * x.columns, [](float entry) { return std::isinf(entry); }))
      overflow();
    return {{x}, wide.rank};
  }

  /// Nothing if the CPU has to step in; `plan` then says why.
  template <class T>
  std::optional<Answer<T>> try_gpu(const Job<T>& job, Plan& plan) {
    bool failed = true;
    const internal::ScopeExit finish([&] { machine_.gpu->finish(failed); });
    try {
      std::optional<Answer<T>> answer = run_on_gpu(job, plan);
      failed = !answer;
      return answer;
    } catch (const Error& failure) {
      failed = !is<NumericalError>(failure) || is<NoConvergence>(failure);
      const bool forgiven = options_.placement == Placement::automatic ||
                            (options_.placement == Placement::isolated && is<DeviceError>(failure));
      if (!failed || !forgiven) throw;
      plan.why =
          concat(plan.where == Placement::isolated ? "the helper" : "the GPU", " failed: ", failure.what());
      plan.where = Placement::cpu;
      plan.reason = is<Unavailable>(failure) ? Reason::no_gpu : Reason::gpu_failed;
      return std::nullopt;
    }
  }

  template <class T>
  std::optional<Answer<T>> run_on_gpu(const Job<T>& job, Plan& plan) {
    Gpu& gpu = *machine_.gpu;
    gpu.open(plan.gpu_needed + (options_.placement == Placement::automatic ? options_.reserve : 0));
    if (plan.estimated) {
      // Loading turns the estimates into facts, which may decide otherwise.
      const Plan before = std::exchange(plan, place(job.problem(), options_, gpu));
      plan.host_needed = before.host_needed;
      plan.host_available = before.host_available;
    }
    if (plan.where == Placement::cpu) return std::nullopt;
    if (plan.where == Placement::gpu) return gpu.run(job);
    const Matrix<T> a = to_host(job.a), b = to_host(job.b);
    return gpu.run(job.with(a, b));
  }

  template <class T>
  void deliver(Answer<T>& answer, Location location, Plan& plan) {
    if (location != Location::device || answer.parts[0].location == location) return;
    try {
      std::array<Matrix<T>, 3> moved;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] = copy_to(device(), answer.parts[i], device());
      answer.parts = moved;
    } catch (const OutOfMemory&) {
      plan.why += "; the result stays on the host, as the device has no room for it";
    }
  }

  SolverOptions options_;
  Machine machine_;
};

Solver solver_on(Machine machine, const SolverOptions& options) {
  return Solver(std::make_unique<Solver::State>(options, std::move(machine)));
}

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
