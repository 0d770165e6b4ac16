#pragma once

#include "eigen/routines.hpp"
#include "internal/job.hpp"

namespace trainer::linalg {

/// The CPU's routines on Eigen. It has no state, so threads may share one.
template <class T>
class HostOps : public EigenOps<T> {
 public:
  using Dense = internal::Dense<T>;

  void copy(internal::Strided<T> from, Dense to, internal::Part part, internal::Rest rest) override;
  void magnitudes(Dense a, internal::Part part, T* largest) override;
  void row_magnitudes(Dense a, T* largest) override;
  void signs(Dense a, std::span<T> signs) override;
  void scale(Dense a, internal::Along along, std::span<const T> factors) override;
  std::size_t workspace(internal::Routine routine, std::int64_t rows, std::int64_t columns,
                        std::int64_t right_sides) override;
};

/// On a tuned LAPACK, which this loads, if the problem is large and fits LAPACK's 32-bit integers and the
/// address space. Otherwise on Eigen.
template <class T>
std::unique_ptr<HostOps<T>> make_host_ops(const Problem& problem, const SolverOptions& options);

}  // namespace trainer::linalg
