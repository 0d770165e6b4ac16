#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

#include <trainer/detail/messages.hpp>

#include "internal/host_ops.hpp"
#include "internal/state.hpp"

namespace trainer::linalg {
namespace {

using detail::format_bytes;

// Below this size Eigen takes about a millisecond, and LAPACK isn't loaded.
constexpr double lapack_from = 128;

template <class T>
std::unique_ptr<HostOps<T>> host_ops(const Problem& problem, const SolverOptions& options) {
  const bool large = !options.repeatable && equivalent_size(problem) + 0.5 >= lapack_from;
  std::unique_ptr<HostOps<T>> tuned = large ? make_lapack_ops<T>(problem) : nullptr;
  return tuned ? std::move(tuned) : std::make_unique<HostOps<T>>();
}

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

Solver::State::State(const SolverOptions& options, Machine machine)
    : options_(options), machine_(std::move(machine)) {
  require(options.helper_timeout >= 0, "helper_timeout is ", options.helper_timeout,
          "; give seconds from 0 up");
  require(options.gpu >= -1, "gpu is ", options.gpu, "; give an ordinal, or -1");
}

Memory& Solver::State::device() const {
  require(machine_.device, "a matrix lies on the device; make the Solver from a Context on that device");
  return *machine_.device;
}

void Solver::State::require_host(const Problem& problem, Plan& plan, std::size_t copies) const {
  const bool fetched = problem.location == Location::device;
  if (plan.where == Placement::cpu) {
    const std::size_t workspace = problem.double_precision
                                      ? workspace_of(problem, *host_ops<double>(problem, options_))
                                      : workspace_of(problem, *host_ops<float>(problem, options_));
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

Plan Solver::State::plan(const Problem& problem) {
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
Matrix<T> Solver::State::to_host(const View<T>& matrix) {
  if (matrix.location == Location::host) return {matrix, nullptr};
  return copy_to(*machine_.host, matrix, device());
}

template <class T>
std::optional<Answer<T>> Solver::State::run_on_gpu(const Job<T>& job, Plan& plan) {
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
  return gpu.run(Job<T>{job.operation, a, b, job.fit, job.from_floats});
}

template <class T>
std::optional<Answer<T>> Solver::State::try_gpu(const Job<T>& job, Plan& plan) {
  struct Attempt {
    Gpu& gpu;
    bool failed = true;
    ~Attempt() { gpu.finish(failed); }
  } attempt{*machine_.gpu};
  try {
    std::optional<Answer<T>> answer = run_on_gpu(job, plan);
    attempt.failed = !answer;
    return answer;
  } catch (const Error& failure) {
    attempt.failed = !is<NumericalError>(failure) || is<NoConvergence>(failure);
    const bool forgiven = options_.placement == Placement::automatic ||
                          (options_.placement == Placement::isolated && is<DeviceError>(failure));
    if (!attempt.failed || !forgiven) throw;
    plan.why =
        concat(plan.where == Placement::isolated ? "the helper" : "the GPU", " failed: ", failure.what());
    plan.where = Placement::cpu;
    plan.reason = is<Unavailable>(failure) ? Reason::no_gpu : Reason::gpu_failed;
    return std::nullopt;
  }
}

template <class T>
Answer<T> Solver::State::run_on_cpu(Job<T> job) {
  const auto ops = host_ops<T>(job.problem(), options_);
  const Matrix<T> a = to_host(job.a), b = to_host(job.b);
  job.a = a;
  job.b = b;
  return compute(job, *ops, *machine_.host);
}

template <class T>
Answer<T> Solver::State::solve(const Job<T>& job, Plan& plan) {
  if constexpr (std::same_as<T, float>) {
    if (is_solved_in_double(job.problem())) return solve_in_double(job, plan);
  }
  if (plan.where != Placement::cpu) {
    if (std::optional<Answer<T>> answer = try_gpu(job, plan)) return std::move(*answer);
    require_host(job.problem(), plan);
  }
  return run_on_cpu(job);
}

Answer<float> Solver::State::solve_in_double(const Job<float>& job, Plan& plan) {
  const Matrix<double> a = converted<double>(to_host(job.a), *machine_.host),
                       b = converted<double>(to_host(job.b), *machine_.host);
  const Answer<double> wide = solve(Job<double>{job.operation, a, b, job.fit, true}, plan);
  const Matrix<float> x = converted<float>(wide.parts[0], *machine_.host);
  if (std::any_of(x.data, x.data + x.rows * x.columns, [](float entry) { return std::isinf(entry); }))
    overflow();
  return {{x}, wide.rank};
}

template <class T>
void Solver::State::deliver(Answer<T>& answer, Location location, Plan& plan) {
  if (location != Location::device || answer.parts[0].location == location) return;
  try {
    std::array<Matrix<T>, 3> moved;
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i] = copy_to(device(), answer.parts[i], device());
    answer.parts = moved;
  } catch (const OutOfMemory&) {
    plan.why += "; the result stays on the host, as the device has no room for it";
  }
}

template <class T>
Answer<T> Solver::State::run(const Job<T>& job) {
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

template Answer<float> Solver::State::run(const Job<float>&);
template Answer<double> Solver::State::run(const Job<double>&);
template Matrix<float> Solver::State::to_host(const View<float>&);
template Matrix<double> Solver::State::to_host(const View<double>&);

}  // namespace trainer::linalg
