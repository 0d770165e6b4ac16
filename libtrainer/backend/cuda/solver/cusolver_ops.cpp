#include <cusolverDn.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <utility>
#include <vector>

#include <trainer/cuda_driver.hpp>
#include <trainer/detail/messages.hpp>

#include "../costs.hpp"
#include "../handles.hpp"
#include "../libraries.hpp"
#include "dense_kernels.hpp"
#include "solvers.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::cuda_require;
using Size = std::int64_t;

struct Sizes {
  std::size_t device = 0, host = 0;
};

struct DestroyParameters {
  void operator()(cusolverDnParams_t parameters) const noexcept { destroy(parameters); }
  decltype(cusolverDnDestroyParams)* destroy = TRAINER_SYMBOL(cusolver_library(), cusolverDnDestroyParams);
};

/// A routine's kernels load on its first call, which the memory report books to cuSOLVER.
template <class Call>
void booked(const Call& call) {
  static std::atomic<bool> loaded = false;
  loaded.exchange(true) ? call() : charge("cuSOLVER", call);
}

#define TRAINER_SOLVE(...) booked([&] { TRAINER_CUSOLVER(__VA_ARGS__); })

template <class T>
class CusolverOps final : public DenseKernels<T> {
 public:
  explicit CusolverOps(SolverResources resources)
      : resources_(std::move(resources)),
        lease_(lease_cusolver(resources_.ordinal, resources_.stream, resources_.cache)),
        handle_(lease_.get()) {
    this->stream = static_cast<cudaStream_t>(resources_.stream);
    TRAINER_CUSOLVER(cusolverDnCreateParams, &parameters_);
    owned_parameters_.reset(parameters_);
  }

  void signs(Dense<T> a, std::span<T> signs) override {
    const auto found = scratch<T>(a.columns);
    this->find_signs(a, found.get());
    read(signs, found.get());
  }

  void scale(Dense<T> a, Along along, std::span<const T> factors) override {
    const auto sent = scratch<T>(factors.size());
    // CUDA has read pageable memory by the time that the call returns.
    cuda_require(cudaMemcpyAsync(sent.get(), factors.data(), factors.size_bytes(), cudaMemcpyHostToDevice,
                                 this->stream),
                 "cudaMemcpyAsync");
    this->scale_by(a, along, sent.get());
  }

  bool cholesky(Dense<T> a) override {
    Work work = take(query(Routine::cholesky, a.rows, a.rows));
    TRAINER_SOLVE(cusolverDnXpotrf, handle_, parameters_, lower, a.rows, type, a.data, a.rows, type,
                  work.device.get(), work.bytes, work.host.data(), work.host.size(), work.info.get());
    this->spoil_unless_zero(work.info.get(), a.data);
    return true;
  }

  void cholesky_solve(Dense<T> l, Dense<T> b) override {
    // Its info can only name a wrong argument, as the status does, so it isn't waited for.
    const auto info = scratch<int>(1);
    TRAINER_SOLVE(cusolverDnXpotrs, handle_, parameters_, lower, l.rows, b.columns, type, l.data, l.rows,
                  type, b.data, b.rows, info.get());
  }

  void lu_solve(Dense<T> a, Dense<T> b) override {
    Work work = take(query(Routine::lu_solve, a.rows, a.rows));
    const auto pivots = scratch<Size>(a.rows);
    TRAINER_SOLVE(cusolverDnXgetrf, handle_, parameters_, a.rows, a.rows, type, a.data, a.rows, pivots.get(),
                  type, work.device.get(), work.bytes, work.host.data(), work.host.size(), work.info.get());
    if (!succeeded(work, "getrf") || b.columns == 0) return;
    TRAINER_SOLVE(cusolverDnXgetrs, handle_, parameters_, CUBLAS_OP_N, a.rows, b.columns, type, a.data,
                  a.rows, pivots.get(), type, b.data, b.rows, work.info.get());
    succeeded(work, "getrs");
  }

  void qr(Dense<T> a, Dense<T> r) override {
    Work work = take(query(Routine::qr, a.rows, a.columns));
    const auto tau = scratch<T>(r.rows);
    TRAINER_SOLVE(cusolverDnXgeqrf, handle_, parameters_, a.rows, a.columns, type, a.data, a.rows, type,
                  tau.get(), type, work.device.get(), work.bytes, work.host.data(), work.host.size(),
                  work.info.get());
    succeeded(work, "geqrf");
    this->copy({a.data, r.rows, r.columns, 1, a.rows}, r, Part::upper, Rest::zeroed);
    const auto m = static_cast<int>(a.rows), k = static_cast<int>(r.rows);
    const auto elements = static_cast<int>(std::min<std::size_t>(work.bytes / sizeof(T), max_int));
    T* space = static_cast<T*>(work.device.get());
    if constexpr (type == CUDA_R_32F) {
      TRAINER_SOLVE(cusolverDnSorgqr, handle_, m, k, k, a.data, m, tau.get(), space, elements,
                    work.info.get());
    } else {
      TRAINER_SOLVE(cusolverDnDorgqr, handle_, m, k, k, a.data, m, tau.get(), space, elements,
                    work.info.get());
    }
    succeeded(work, "orgqr");
  }

  // In float, cuSOLVER reports success with vectors that are 1e-3 off where the entries span many decades.
  bool symmetric_eigen(Dense<T> a, T* values) override {
    if constexpr (type == CUDA_R_64F) {
      return syevd(a.data, values, a.rows);
    } else {
      const Size entries = a.rows * a.rows;
      const auto wide = scratch<double>(entries + a.rows);
      this->widen(a.data, wide.get(), entries);
      if (!syevd(wide.get(), wide.get() + entries, a.rows)) return false;
      this->narrow(wide.get(), a.data, entries);
      this->narrow(wide.get() + entries, values, a.rows);
      return true;
    }
  }

  bool svd(Dense<T> a, Dense<T> u, T* values, Dense<T> vt) override {
    Work work = take(query(Routine::svd, a.rows, a.columns));
    TRAINER_SOLVE(cusolverDnXgesvd, handle_, parameters_, 'S', 'S', a.rows, a.columns, type, a.data, a.rows,
                  type, values, type, u.data, u.rows, type, vt.data, vt.rows, type, work.device.get(),
                  work.bytes, work.host.data(), work.host.size(), work.info.get());
    return succeeded(work, "gesvd");
  }

  std::size_t workspace(Routine routine, Size rows, Size columns, Size) override {
    const bool widens = routine == Routine::symmetric_eigen && type == CUDA_R_32F;
    return query(routine, rows, columns).device + (widens ? rows * (rows + 1) * sizeof(double) : 0);
  }

 private:
  static constexpr cudaDataType type = sizeof(T) == 4 ? CUDA_R_32F : CUDA_R_64F;
  static constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
  static constexpr Size max_int = std::numeric_limits<int>::max();

  struct Work {
    std::shared_ptr<void> device;
    std::size_t bytes;
    std::vector<std::byte> host;
    std::shared_ptr<int> info;
  };

  template <class Element>
  std::shared_ptr<Element> scratch(std::size_t count) {
    return std::static_pointer_cast<Element>(
        resources_.allocate(std::max<std::size_t>(count, 1) * sizeof(Element)));
  }

  Work take(Sizes sizes) {
    return {scratch<std::byte>(sizes.device), sizes.device, std::vector<std::byte>(sizes.host),
            scratch<int>(1)};
  }

  bool syevd(double* a, double* values, Size n) {
    Work work = take(query(Routine::symmetric_eigen, n, n));
    TRAINER_SOLVE(cusolverDnXsyevd, handle_, parameters_, CUSOLVER_EIG_MODE_VECTOR, lower, n, CUDA_R_64F, a,
                  n, CUDA_R_64F, values, CUDA_R_64F, work.device.get(), work.bytes, work.host.data(),
                  work.host.size(), work.info.get());
    return succeeded(work, "syevd");
  }

  template <class Element>
  void read(std::span<Element> to, const Element* from) {
    cuda_require(cudaMemcpyAsync(to.data(), from, to.size_bytes(), cudaMemcpyDeviceToHost, this->stream),
                 "cudaMemcpyAsync");
    cuda_require(cudaStreamSynchronize(this->stream), "cudaStreamSynchronize");
  }

  /// cuSOLVER returns success, and leaves the real outcome on the device.
  bool succeeded(const Work& work, const char* routine) {
    int info = 0;
    read<int>({&info, 1}, work.info.get());
    require<DeviceError>(info >= 0, "cuSOLVER's ", routine, " refused argument ", -info, "; use the CPU");
    return info == 0;
  }

  /// The queries look at sizes alone, so they are given no matrices.
  Sizes query(Routine routine, Size m, Size n) {
    Sizes sizes;
    if (routine == Routine::cholesky) {
      TRAINER_CUSOLVER(cusolverDnXpotrf_bufferSize, handle_, parameters_, lower, n, type, nullptr, n, type,
                       &sizes.device, &sizes.host);
    } else if (routine == Routine::lu_solve) {
      TRAINER_CUSOLVER(cusolverDnXgetrf_bufferSize, handle_, parameters_, n, n, type, nullptr, n, type,
                       &sizes.device, &sizes.host);
    } else if (routine == Routine::qr) {
      TRAINER_CUSOLVER(cusolverDnXgeqrf_bufferSize, handle_, parameters_, m, n, type, nullptr, m, type,
                       nullptr, type, &sizes.device, &sizes.host);
      sizes.device = std::max(sizes.device, query_orgqr(m, std::min(m, n)));
    } else if (routine == Routine::symmetric_eigen) {
      TRAINER_CUSOLVER(cusolverDnXsyevd_bufferSize, handle_, parameters_, CUSOLVER_EIG_MODE_VECTOR, lower, n,
                       CUDA_R_64F, nullptr, n, CUDA_R_64F, nullptr, CUDA_R_64F, &sizes.device, &sizes.host);
    } else if (routine == Routine::svd) {
      TRAINER_CUSOLVER(cusolverDnXgesvd_bufferSize, handle_, parameters_, 'S', 'S', m, n, type, nullptr, m,
                       type, nullptr, type, nullptr, m, type, nullptr, n, type, &sizes.device, &sizes.host);
    }
    return sizes;
  }

  /// The one routine without a 64-bit form.
  std::size_t query_orgqr(Size rows, Size columns) {
    require<DeviceError>(rows * columns <= max_int, "cuSOLVER forms no q of 2^31 elements; use the CPU");
    const auto m = static_cast<int>(rows), k = static_cast<int>(columns);
    int elements = 0;
    if constexpr (type == CUDA_R_32F) {
      TRAINER_CUSOLVER(cusolverDnSorgqr_bufferSize, handle_, m, k, k, nullptr, m, nullptr, &elements);
    } else {
      TRAINER_CUSOLVER(cusolverDnDorgqr_bufferSize, handle_, m, k, k, nullptr, m, nullptr, &elements);
    }
    require<DeviceError>(elements >= 0, "cuSOLVER's workspace for q exceeds its 32-bit sizes; use the CPU");
    return elements * sizeof(T);
  }

  SolverResources resources_;
  Lease<cusolverDnContext> lease_;
  cusolverDnHandle_t handle_;
  std::unique_ptr<cusolverDnParams, DestroyParameters> owned_parameters_;
  cusolverDnParams_t parameters_ = nullptr;
};

}  // namespace

template <class T>
std::unique_ptr<DenseOps<T>> make_cusolver_ops(SolverResources resources) {
  return std::make_unique<CusolverOps<T>>(std::move(resources));
}

template std::unique_ptr<DenseOps<float>> make_cusolver_ops(SolverResources);
template std::unique_ptr<DenseOps<double>> make_cusolver_ops(SolverResources);

}  // namespace trainer::internal::cuda
