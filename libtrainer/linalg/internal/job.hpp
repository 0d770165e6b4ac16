#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include <trainer/linalg.hpp>

#include "internal/dense.hpp"

namespace trainer::linalg {

/// One call, whatever its operation. `b` is empty where there is none.
template <class T>
struct Job {
  Operation operation;
  View<T> a, b;
  LeastSquaresOptions fit;
  bool from_floats = false;  ///< The operands were widened, and are no more exact than floats are.

  Problem problem() const {
    return {operation, a.rows, a.columns, b.columns, std::same_as<T, double>, a.location, a.order};
  }
  /// The same on copies of the operands.
  Job with(const View<T>& new_a, const View<T>& new_b) const {
    return {operation, new_a, new_b, fit, from_floats};
  }
};

/// The results, in the order of the public structs.
template <class T>
struct Answer {
  std::array<Matrix<T>, 3> parts;
  std::int64_t rank = 0;
  Plan plan{};  ///< Filled in last, by the solver.
};

/// Where matrices are kept: on the heap, unless a derived class says otherwise.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual Location location() const { return Location::host; }
  /// Throws OutOfMemory.
  virtual std::shared_ptr<void> allocate(std::size_t bytes);
  /// Packs `runs` runs of `bytes` each, between this memory and the host's, and waits until that is done.
  virtual void transfer(void* to, const void* from, std::size_t stride, std::size_t bytes, std::size_t runs);
};

Memory& heap();

template <class T>
Matrix<T> make_matrix(Memory& memory, std::int64_t rows, std::int64_t columns) {
  const auto bytes = static_cast<std::size_t>(rows * columns) * sizeof(T);
  std::shared_ptr<void> owner = bytes == 0 ? nullptr : memory.allocate(bytes);
  return {{static_cast<T*>(owner.get()), rows, columns, Order::column_major, 0, memory.location()}, owner};
}

/// A copy in `memory` without gaps, in the order of the original, moved by `carrier`.
template <class T>
Matrix<T> copy_to(Memory& memory, const View<T>& from, Memory& carrier) {
  Matrix<T> to = make_matrix<T>(memory, from.rows, from.columns);
  to.order = from.order;
  const View<T> runs = from.order == Order::column_major ? from : from.transposed();
  if (to.owner) {
    carrier.transfer(to.owner.get(), runs.data, runs.column_step() * sizeof(T), runs.rows * sizeof(T),
                     runs.columns);
  }
  return to;
}

struct Extents {
  std::int64_t rows = 0, columns = 0;
};

std::array<Extents, 3> result_extents(const Problem& problem);

/// Runs a job whose operands lie on the host or in `memory`, and leaves the results in `memory`.
template <class T>
Answer<T> compute(const Job<T>& job, internal::DenseOps<T>& ops, Memory& memory);

[[noreturn]] void overflow();

/// The most bytes that compute() holds at once in memory at that location, given the routine's workspace.
std::size_t peak_bytes(const Problem& problem, Location memory, std::size_t workspace);
std::size_t operand_bytes(const Problem& problem);
std::size_t result_bytes(const Problem& problem);

/// The routine at the heart of a problem, with the sizes that it is called with.
struct RoutineCall {
  internal::Routine routine;
  std::int64_t rows, columns, right_sides;
};

RoutineCall routine_of(const Problem& problem);

template <class T>
std::size_t workspace_of(const Problem& problem, internal::DenseOps<T>& ops) {
  const RoutineCall call = routine_of(problem);
  return ops.workspace(call.routine, call.rows, call.columns, call.right_sides);
}

inline bool is_empty(const Problem& problem) { return problem.rows == 0 || problem.columns == 0; }

/// Throws InvalidArgument if the sizes don't suit the operation, and OutOfMemory if no machine holds them.
void check_problem(const Problem& problem);

template <class T>
void check_job(const Job<T>& job);

}  // namespace trainer::linalg
