// Learns how much room a card has without taking any of it.
#include "solvers.hpp"

#include <algorithm>
#include <utility>

#include <trainer/cuda_driver.hpp>
#include <trainer/detail/messages.hpp>

#include "../libraries.hpp"
#include "../nvml.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::cuda_entry_point;
using detail::cuda_require;

// On an H100, a CUDA context takes 527 MiB, half of it stack for every resident thread. A cuSOLVER handle
// takes 98 MiB, and its kernels more as they load.
constexpr std::size_t context_base = 288_MiB;
constexpr std::size_t stack_of_thread = 1_KiB;
constexpr std::size_t solver_cost = 160_MiB;

std::size_t attribute(cudaDeviceAttr which, int ordinal) {
  int value = 0;
  cuda_require(cudaDeviceGetAttribute(&value, which, ordinal), "cudaDeviceGetAttribute");
  return value;
}

class Solvers final : public CudaSolvers {
 public:
  SolverSurvey survey(int ordinal) override {
    int count = 0, current = 0;
    cuda_require(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    cuda_require(cudaGetDevice(&current), "cudaGetDevice");
    if (ordinal < 0) ordinal = current;
    require<Unavailable>(ordinal < count, "there is no device cuda:", ordinal, "; there are ", count);

    static auto* const get_device = cuda_entry_point<decltype(cuDeviceGet)>("cuDeviceGet");
    static auto* const get_state =
        cuda_entry_point<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
    static auto* const get_total = cuda_entry_point<decltype(cuDeviceTotalMem)>("cuDeviceTotalMem");
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    std::size_t free = 0, total = 0;
    cuda_require(get_device(&device, ordinal), "cuDeviceGet");
    cuda_require(get_state(device, &flags, &active), "cuDevicePrimaryCtxGetState");
    if (active == 0) {
      cuda_require(get_total(&total, device), "cuDeviceTotalMem");
      free = std::min(
          total, nvml::free_memory(ordinal).value_or(total));  // of a slice, NVML may give the whole card's
    } else if (ordinal == current) {
      cuda_require(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    } else {
      free = make_cuda_driver(ordinal)->capacity().free;
    }
    const std::size_t threads = attribute(cudaDevAttrMultiProcessorCount, ordinal) *
                                attribute(cudaDevAttrMaxThreadsPerMultiProcessor, ordinal);
    return {ordinal, free, active != 0, context_base + threads * stack_of_thread, solver_cost};
  }

  void load() override { cusolver_library(); }

  std::unique_ptr<DenseOps<float>> float_ops(SolverResources resources) override {
    return make_cusolver_ops<float>(std::move(resources));
  }
  std::unique_ptr<DenseOps<double>> double_ops(SolverResources resources) override {
    return make_cusolver_ops<double>(std::move(resources));
  }
};

}  // namespace

CudaSolvers& solvers() {
  static Solvers only;
  return only;
}

}  // namespace trainer::internal::cuda
