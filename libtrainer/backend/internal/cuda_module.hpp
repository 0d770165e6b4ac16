#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include <trainer/allocator.hpp>

#include "internal/backend.hpp"
#include "internal/dense.hpp"

namespace trainer::internal {

/// What loading cuSOLVER on a card would meet with.
struct SolverSurvey {
  int ordinal = 0;
  std::size_t free = 0;  ///< The card's total, if nothing short of a CUDA context would tell.
  bool has_context = false;
  std::size_t context_cost = 0;  ///< Estimates, on the high side.
  std::size_t solver_cost = 0;
};

/// What the routines use of a context.
struct SolverResources {
  int ordinal;
  Stream stream;
  CachingAllocator* cache;  ///< It gives way to a new handle.
  std::function<std::shared_ptr<void>(std::size_t)> allocate;
};

/// cuSOLVER, as the CUDA module offers it.
class CudaSolvers {
 public:
  /// Makes no CUDA context and loads no solver. `ordinal` is -1 for the calling thread's current device.
  /// Throws Unavailable.
  virtual SolverSurvey survey(int ordinal) = 0;

  /// Loads the library, which takes no device memory yet. Throws Unavailable.
  virtual void load() = 0;

  /// These lease a handle. Make, use and drop the result within Backend::with_device.
  virtual std::unique_ptr<DenseOps<float>> float_ops(SolverResources resources) = 0;
  virtual std::unique_ptr<DenseOps<double>> double_ops(SolverResources resources) = 0;

 protected:
  ~CudaSolvers() = default;
};

enum class VendorLibrary { cudnn, cublas, cusolver };

/// The backends that the module makes. Any thread may make these two calls.
class GpuBackend : public Backend {
 public:
  /// A vendor's handle, leased for as long as the pointer lives.
  virtual std::shared_ptr<void> lease(VendorLibrary library, Stream stream) = 0;
  virtual void release_handles() = 0;
};

/// What the CUDA module offers. Its one exported function, trainer_cuda_module, takes the library's version
/// and returns this, or null if the module is of another.
class CudaModule {
 public:
  /// `ordinal` is -1 for the calling thread's current device or, in a group, the local rank's. Throws
  /// Unavailable with what is missing, or OutOfMemory if the card has no room for a CUDA context.
  virtual std::unique_ptr<Backend> make_backend(const ContextOptions& options, int ordinal, LogSink log) = 0;
  virtual CudaSolvers& solvers() = 0;

 protected:
  ~CudaModule() = default;
};

/// Loads the module on first use. Throws Unavailable with what is missing.
CudaModule& cuda_module();

}  // namespace trainer::internal
