#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <trainer/context.hpp>

// Dense factorisations that run on the GPU if they fit there, and on the CPU if not.
namespace trainer::linalg {

/// The base of the errors that lie in the numbers. They are the same on every device.
class TRAINER_API NumericalError : public Error {
 public:
  using Error::Error;
};

/// An input holds a NaN or an infinity, or the result would.
class TRAINER_API NotFinite : public NumericalError {
 public:
  using NumericalError::NumericalError;
};

/// A pivot is zero, or lost in rounding.
class TRAINER_API Singular : public NumericalError {
 public:
  using NumericalError::NumericalError;
};

class TRAINER_API NotPositiveDefinite : public NumericalError {
 public:
  using NumericalError::NumericalError;
};

class TRAINER_API NoConvergence : public NumericalError {
 public:
  using NumericalError::NumericalError;
};

template <class T>
concept Real = std::same_as<T, float> || std::same_as<T, double>;

enum class Order { row_major, column_major };

/// The caller's matrix, which is only read. One on the device needs a Solver with a context on that device.
template <Real T>
struct View {
  const T* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Order order = Order::row_major;
  /// Elements from one row (or column, if column-major) to the next; 0 if there are no gaps.
  std::int64_t stride = 0;
  Location location = Location::host;

  std::int64_t row_step() const { return order == Order::column_major ? 1 : stride != 0 ? stride : columns; }
  std::int64_t column_step() const { return order == Order::row_major ? 1 : stride != 0 ? stride : rows; }

  /// One element of a matrix on the host.
  T operator()(std::int64_t row, std::int64_t column = 0) const {
    if (location != Location::host) throw InvalidArgument("the matrix is on the device; use Solver::to_host");
    return data[row * row_step() + column * column_step()];
  }
  /// The same elements, with rows and columns exchanged.
  View transposed() const {
    const Order other = order == Order::row_major ? Order::column_major : Order::row_major;
    return {data, columns, rows, other, stride, location};
  }
};

/// A result: column-major without gaps, and shared by its copies. It lies where the call's first operand
/// does, except that it stays on the host if the device has no room even for it.
template <Real T>
struct Matrix : View<T> {
  std::shared_ptr<void> owner;
};

enum class Placement {
  automatic,  ///< The GPU if the problem is large and fits, else the CPU.
  gpu,        ///< cuSOLVER in this process, or an error.
  cpu,
  isolated,  ///< cuSOLVER in a helper program, all of whose GPU memory returns when it ends.
};

enum class Reason {
  requested,   ///< The placement was given.
  fits,        ///< Large enough for the GPU, which has room.
  small,       ///< The CPU is done sooner.
  no_gpu,      ///< No GPU, driver, cuSOLVER or helper program, or the context is on the CPU.
  no_room,     ///< gpu_needed exceeds gpu_available.
  gpu_failed,  ///< The GPU or the helper was tried and failed. The next call tries again.
};

/// Where a call runs, and why.
struct Plan {
  Placement where = Placement::cpu;  ///< Never automatic.
  Reason reason = Reason::requested;
  std::string why;  ///< The reason for people, with its figures.
  /// Bytes under the tighter of two bounds: the memory limit, and the card's free memory less the reserve.
  /// Against the card, a CUDA context and cuSOLVER count unless loaded. Zero if the GPU wasn't considered.
  std::size_t gpu_needed = 0;
  std::size_t gpu_available = 0;
  std::size_t host_needed = 0;
  std::size_t host_available = 0;
  /// Whether the workspace in gpu_needed is an estimate: cuSOLVER can be asked only once it is loaded.
  bool estimated = false;
};

enum class Operation { cholesky, cholesky_solve, lu_solve, qr, least_squares, symmetric_eigen, svd };

/// "auto", "lu_solve" and so on. The parsers throw InvalidArgument with the choices.
TRAINER_API std::string_view to_string(Placement placement);
TRAINER_API std::string_view to_string(Operation operation);
TRAINER_API Placement parse_placement(std::string_view name);
TRAINER_API Operation parse_operation(std::string_view name);

/// A call without its numbers, to plan for.
struct Problem {
  Operation operation = Operation::cholesky;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t right_sides = 0;  ///< The columns of b.
  bool double_precision = false;
  Location location = Location::host;  ///< Of the operands and the results.
  Order order = Order::row_major;
};

struct SolverOptions {
  Placement placement = Placement::automatic;
  /// Makes `automatic` reach the GPU only through the helper program.
  bool isolate = false;
  /// Keeps the helper for further calls, until release(). Otherwise it ends with each call.
  bool keep_helper = false;
  /// On the CPU, uses Eigen alone on one thread: the same bits whatever BLAS and cores the machine has.
  bool repeatable = false;
  /// Bytes of the card that `automatic` leaves free for others.
  std::size_t reserve = 256_MiB;
  /// Caps matrices and workspace on the GPU; 0 for no limit. A GPU context's own limit applies as well.
  std::size_t memory_limit = 0;
  /// Which GPU, unless a context says; -1 for the calling thread's current one.
  int gpu = -1;
  /// Seconds after which a silent helper counts as hung; 0 for a generous time that grows with the problem.
  double helper_timeout = 0;
};

struct LeastSquaresOptions {
  /// Minimises |a x - b|^2 + ridge |x|^2.
  double ridge = 0;
  /// Singular values up to this share of the largest count as zero. If it is negative, those do that rounding
  /// alone could have made.
  double tolerance = -1;
};

/// a = l l', with l lower triangular and its diagonal positive.
template <Real T>
struct Cholesky {
  Matrix<T> l;
  Plan plan;
};

template <Real T>
struct Solution {
  Matrix<T> x;  ///< [columns of a, columns of b]
  std::int64_t rank = 0;
  Plan plan;
};

/// a = q r. With k the shorter side, q is [rows, k] and r is [k, columns], with no negative diagonal entry.
template <Real T>
struct Qr {
  Matrix<T> q, r;
  Plan plan;
};

/// `values` [n, 1] ascend. Each column of `vectors` has its entry of largest magnitude positive.
template <Real T>
struct SymmetricEigen {
  Matrix<T> values, vectors;
  Plan plan;
};

/// a = u diag(values) vt. `values` [k, 1] descend, u is [rows, k] and vt is [k, columns]. Each column of u
/// has its entry of largest magnitude positive.
template <Real T>
struct Svd {
  Matrix<T> u, values, vt;
  Plan plan;
};

/// Runs factorisations, for one thread at a time. Making one is cheap and touches no GPU. Calls follow the
/// work queued on the context's stream, and are complete when they return.
class TRAINER_API Solver {
 public:
  explicit Solver(const SolverOptions& options = {});
  /// Uses the context's device, limit, stream, allocator and log. With a context on the CPU, the GPU is
  /// reached only through the helper program.
  explicit Solver(const Context& context, const SolverOptions& options = {});
  Solver(Solver&&) noexcept;
  Solver& operator=(Solver&&) noexcept;
  ~Solver();

  /// Reads only the lower triangle.
  template <Real T>
  Cholesky<T> cholesky(const View<T>& a);
  /// Solves l l' x = b, given the factor from cholesky().
  template <Real T>
  Solution<T> cholesky_solve(const View<T>& l, const View<T>& b);
  /// Solves a x = b for a square matrix, with row scaling and pivoting.
  template <Real T>
  Solution<T> lu_solve(const View<T>& a, const View<T>& b);
  template <Real T>
  Qr<T> qr(const View<T>& a);
  /// For any shape and rank; of all the best x, the shortest. Floats are solved in double.
  template <Real T>
  Solution<T> least_squares(const View<T>& a, const View<T>& b, const LeastSquaresOptions& options = {});
  /// Reads only the lower triangle.
  template <Real T>
  SymmetricEigen<T> symmetric_eigen(const View<T>& a);
  template <Real T>
  Svd<T> svd(const View<T>& a);

  /// What a call would do now, or the error that it would give. It makes no CUDA context and loads no solver.
  Plan plan(const Problem& problem);
  /// The matrix itself if it is on the host, else a copy there.
  template <Real T>
  Matrix<T> to_host(const Matrix<T>& matrix);
  /// Ends a kept helper, and gives back the cached GPU memory of a solver that has no context.
  void release();

  class State;
  explicit Solver(std::unique_ptr<State> state);

 private:
  std::unique_ptr<State> state_;
};

}  // namespace trainer::linalg
