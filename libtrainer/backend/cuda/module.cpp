#include <string_view>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "backend.hpp"
#include "costs.hpp"
#include "solver/solvers.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::concat;

int count_devices() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw Unavailable("no NVIDIA driver is installed (libcuda.so.1 can't be loaded)");
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorInsufficientDriver) {
    throw Unavailable(concat("the NVIDIA driver supports CUDA ", driver / 1000, ".", driver % 1000 / 10,
                             ", and this build needs ", CUDART_VERSION / 1000, "; update the driver"));
  }
  if (status != cudaSuccess) throw Unavailable(concat("no GPU can be used: ", cudaGetErrorString(status)));
  return count;
}

class Module final : public CudaModule {
 public:
  std::unique_ptr<Backend> make_backend(const ContextOptions& options, int ordinal, LogSink log) override {
    std::optional<DeviceGuard> guard;
    charge_context([&] {  // most of the host's share goes to starting the driver, at the first call
      const int count = count_devices();
      if (ordinal < 0 && options.group && !options.stream) ordinal = options.group->local_rank() % count;
      if (ordinal < 0) TRAINER_CUDA(cudaGetDevice(&ordinal));
      if (ordinal >= count) {
        throw Unavailable(concat("there is no device cuda:", ordinal, "; the last is cuda:", count - 1));
      }
      guard.emplace(ordinal);
    });
    return std::make_unique<CudaBackend>(options, ordinal, std::move(log));
  }

  CudaSolvers& solvers() override {
    count_devices();  // it says what is missing
    return cuda::solvers();
  }
};

}  // namespace
}  // namespace trainer::internal::cuda

extern "C" TRAINER_API trainer::internal::CudaModule* trainer_cuda_module(const char* version) {
  static trainer::internal::cuda::Module the_module;  // no state, so nothing runs at exit
  return std::string_view(version) == TRAINER_VERSION ? &the_module : nullptr;
}
