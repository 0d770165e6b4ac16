#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>

#include "device.hpp"

namespace trainer::internal::cuda {

/// c [m, n] = a [m, k] b [k, n], summed in fp32. a and b have one format; c has that or fp32.
struct Gemm {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Matrix c;
  bool a_transposed = false;  ///< Stored as [k, m].
  bool b_transposed = false;  ///< Stored as [n, k].
  bool add = false;
  bool tf32 = false;
  /// Several GEMMs at once, with their operands this many elements apart.
  int count = 1;
  std::int64_t a_step = 0;
  std::int64_t b_step = 0;
  std::int64_t c_step = 0;
};

/// GEMMs through cuBLASLt. Each shape's kernel is chosen once, by the library's rule and not by
/// timing, so results repeat.
class GemmRunner {
 public:
  explicit GemmRunner(int ordinal);
  ~GemmRunner();

  /// Takes its workspace from the queue's arena for the length of the call.
  void run(const Queue& queue, const Gemm& gemm);

 private:
  struct Prepared;
  const Prepared& prepare(const Gemm& gemm, std::size_t workspace);
  /// One call of cuBLASLt, which gets no workspace if that is null.
  void multiply(const Queue& queue, const Gemm& gemm, void* workspace);

  int ordinal_;
  std::map<std::array<std::int64_t, 16>, std::unique_ptr<Prepared>> prepared_;
};

}  // namespace trainer::internal::cuda
