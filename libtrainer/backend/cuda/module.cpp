#include <string_view>
#include <utility>

#include <trainer/cuda_driver.hpp>
#include <trainer/detail/messages.hpp>

#include "backend.hpp"
#include "costs.hpp"
#include "nvml.hpp"
#include "solver/solvers.hpp"

namespace trainer::internal::cuda {
namespace {

int start_driver() {
  int driver = 0;
  require<Unavailable>(cudaDriverGetVersion(&driver) == cudaSuccess && driver != 0,
                       "no NVIDIA driver is installed (libcuda.so.1 can't be loaded)");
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

int count_devices() {
  static const int count = [] {
    int found = 0;
    charge_host("CUDA driver", [&] { found = start_driver(); });
    charge_host("NVML", nvml::start);
    return found;
  }();
  return count;
}

bool has_context(int ordinal) {
  unsigned flags = 0;
  int active = 0;
  CUdevice device = 0;
  detail::cuda_require(detail::cuda_entry_point<decltype(cuDeviceGet)>("cuDeviceGet")(&device, ordinal),
                       "cuDeviceGet");
  detail::cuda_require(detail::cuda_entry_point<decltype(cuDevicePrimaryCtxGetState)>(
                           "cuDevicePrimaryCtxGetState")(device, &flags, &active),
                       "cuDevicePrimaryCtxGetState");
  return active != 0;
}

class Module final : public CudaModule {
 public:
  std::unique_ptr<Backend> make_backend(const ContextOptions& options, int ordinal, LogSink log) override {
    const NoCancellation whole;
    const int count = count_devices();
    if (ordinal < 0 && options.group && !options.stream) ordinal = options.group->local_rank() % count;
    if (ordinal < 0) TRAINER_CUDA(cudaGetDevice(&ordinal));
    require<Unavailable>(ordinal < count, "there is no device cuda:", ordinal,
                         "; the last is cuda:", count - 1);

    std::optional<DeviceGuard> guard;
    std::unique_ptr<Backend> backend;
    charge_context(has_context(ordinal) ? "CUDA context, with what the program had in it" : "CUDA context",
                   [&] {
                     guard.emplace(ordinal);
                     backend = std::make_unique<CudaBackend>(options, ordinal, std::move(log));
                   });
    return backend;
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
