#include <cublasLt.h>
#include <cudnn.h>
#include <cusolverDn.h>

#include <cstring>

#include <trainer/cuda_driver.hpp>
#include <trainer/detail/messages.hpp>

#include "apps/doctor/probe/probe.hpp"
#include "bench/outcome.hpp"
#include "libraries.hpp"

namespace trainer::probe {
namespace {

using bench::mebibytes;
using detail::cuda_require;
using namespace internal::cuda;

bool gpu_started = false;

std::string cuda_version(int number) { return concat(number / 1000, '.', number % 1000 / 10); }

struct Version {
  int major = 0, minor = 0, patch = 0;
};

template <class GetProperty>
Version version_from(GetProperty* get) {
  Version version;
  require<Unavailable>(get(MAJOR_VERSION, &version.major) == 0 && get(MINOR_VERSION, &version.minor) == 0 &&
                           get(PATCH_LEVEL, &version.patch) == 0,
                       "it doesn't tell its version; reinstall it");
  return version;
}

void check_cudnn(const Version& version, Findings& findings) {
  if (version.minor < 13) findings.emplace_back("cuDNN runs recurrent layers in bf16 only from 9.13 on");
  const int runtime = static_cast<int>(TRAINER_SYMBOL(cudnn_library(), cudnnGetCudartVersion)());
  if (runtime / 1000 != CUDART_VERSION / 1000) {
    findings.push_back(concat("cuDNN is built for CUDA ", cuda_version(runtime), " and this build for ",
                              cuda_version(CUDART_VERSION), "; install the cuDNN that matches"));
  }
}

struct Vendor {
  const char* name;
  Version compiled_for;
  Version (*load)();
  std::function<void()> (*create)();  // returns what destroys the handle
  void (*check)(const Version&, Findings&) = nullptr;
};

const Vendor vendors[] = {
    {"cuBLAS",
     {CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR},
     [] { return version_from(TRAINER_SYMBOL(cublas_library(), cublasGetProperty)); },
     []() -> std::function<void()> {
       cublasHandle_t handle = nullptr;
       TRAINER_CUBLAS(cublasCreate, &handle);
       return [handle] { TRAINER_CUBLAS(cublasDestroy, handle); };
     }},
    {"cuDNN",
     {CUDNN_MAJOR, CUDNN_MINOR},
     [] { return version_from(TRAINER_SYMBOL(cudnn_library(), cudnnGetProperty)); },
     []() -> std::function<void()> {
       cudnnHandle_t handle = nullptr;
       TRAINER_CUDNN(cudnnCreate, &handle);
       return [handle] { TRAINER_CUDNN(cudnnDestroy, handle); };
     },
     check_cudnn},
    {"cuSOLVER",
     {CUSOLVER_VER_MAJOR, CUSOLVER_VER_MINOR},
     [] { return version_from(TRAINER_SYMBOL(cusolver_library(), cusolverGetProperty)); },
     []() -> std::function<void()> {
       cusolverDnHandle_t handle = nullptr;
       TRAINER_CUSOLVER(cusolverDnCreate, &handle);
       return [handle] { TRAINER_CUSOLVER(cusolverDnDestroy, handle); };
     }}};

}  // namespace

bool start_gpu(int device) {
  gpu_started = cudaSetDevice(device) == cudaSuccess && cudaFree(nullptr) == cudaSuccess;
  return gpu_started;
}

std::optional<double> device_used_mib() {
  if (!gpu_started) return std::nullopt;
  std::size_t free = 0, total = 0;
  cuda_require(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  cuda_require(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return mebibytes(total - free);
}

bool load_kernels(const void* fat_binary) {
  static auto* const load = detail::cuda_entry_point<decltype(cuLibraryLoadData)>("cuLibraryLoadData");
  // The image stays where it is, so the driver needs no copy of it.
  CUlibraryOption option = CU_LIBRARY_BINARY_IS_PRESERVED;
  void* yes = reinterpret_cast<void*>(1);  // NOLINT(performance-no-int-to-ptr)
  CUlibrary library = nullptr;
  return load(&library, fat_binary, nullptr, nullptr, 0, &option, &yes, 1) == CUDA_SUCCESS;
}

Json describe_cuda(int device) {
  int driver = 0, count = 0;
  cuda_require(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  const cudaError_t status = cudaGetDeviceCount(&count);
  Findings findings;
  if (driver == 0) {
    findings.emplace_back(
        "no NVIDIA driver is installed (libcuda.so.1 can't be loaded), so training uses the CPU");
  } else if (status == cudaErrorInsufficientDriver) {
    findings.push_back(concat("the driver is too old for CUDA ", cuda_version(CUDART_VERSION),
                              "; update it, or build with an older toolkit"));
  } else if (status != cudaSuccess) {
    findings.push_back(concat("no GPU can be used: ", cudaGetErrorString(status)));
  } else if (driver < CUDART_VERSION) {
    findings.emplace_back(
        "the driver is older than the runtime: compiled kernels run, but it can't compile PTX for a newer "
        "GPU");
  }

  Json devices = Json::array();
  for (int ordinal = 0; status == cudaSuccess && ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    cuda_require(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
    devices.push(Json()
                     .set("device", concat("cuda:", ordinal))
                     .set("name", std::string(properties.name))
                     .set("capability", concat(properties.major, '.', properties.minor))
                     .set("total_mib", mebibytes(properties.totalGlobalMem)));
  }
  Json found = Json()
                   .set("runtime", cuda_version(CUDART_VERSION))
                   .set("driver", driver != 0 ? cuda_version(driver) : "none")
                   .set("devices", devices);
  if (start_gpu(device)) {
    CUmoduleLoadingMode mode = CU_MODULE_LAZY_LOADING;
    cuda_require(detail::cuda_entry_point<decltype(cuModuleGetLoadingMode)>("cuModuleGetLoadingMode")(&mode),
                 "cuModuleGetLoadingMode");
    found.set("loading", mode == CU_MODULE_LAZY_LOADING ? "lazy" : "eager");
    if (mode != CU_MODULE_LAZY_LOADING)
      findings.emplace_back("every kernel of every library is loaded at once; set CUDA_MODULE_LOADING=LAZY");
  } else if (status == cudaSuccess) {
    findings.push_back(
        concat("cuda:", device, " can't be started: ", cudaGetErrorString(cudaGetLastError())));
  }
  return found.set("findings", findings);
}

Json measure_vendor_libraries(int device) {
  const Reading start = read_memory();
  Json costs = Json::array();
  if (start_gpu(device)) {
    Json row = Json().set("name", "CUDA context (and other processes)");
    costs.push((read_memory() - start).add_to(row));
  }
  Findings findings;
  for (const Vendor& vendor : vendors) {
    try {
      const Reading before = read_memory();
      const Version version = vendor.load();
      if (version.minor < vendor.compiled_for.minor) {
        findings.push_back(concat(vendor.name, " is older than the ", vendor.compiled_for.major, '.',
                                  vendor.compiled_for.minor,
                                  " that this build was compiled for; update it if a call fails"));
      }
      if (vendor.check != nullptr) vendor.check(version, findings);
      const std::function<void()> destroy = gpu_started ? vendor.create() : nullptr;
      const Reading held = read_memory();
      Json row =
          Json().set("name", concat(vendor.name, ' ', version.major, '.', version.minor, '.', version.patch));
      (held - before).add_to(row);
      if (destroy) {
        destroy();
        (held - read_memory()).add_to(row, "", "_back");
      }
      costs.push(row);
    } catch (const Error& failure) {
      findings.push_back(concat(vendor.name, " can't be used: ", failure.what()));
    }
  }
  Json found = Json().set("costs", costs).set("findings", findings);
  return (read_memory() - start).add_to(found);
}

void cycle_gpu_memory(int device, Json& kinds, Findings& findings) {
  require<Unavailable>(start_gpu(device), "cuda:", device, " can't be started");
  const std::pair<const char*, CudaMemory> all[] = {
      {"device", CudaMemory::device}, {"pinned", CudaMemory::pinned}, {"managed", CudaMemory::managed}};
  for (const auto& entry : all) {
    // The driver alone, with no cache between: it refuses more managed memory than is free.
    const std::shared_ptr<Driver> driver = make_cuda_driver(device, entry.second);
    const auto cycle = [&](std::size_t bytes) {
      void* memory = driver->allocate(bytes);
      require<OutOfMemory>(memory != nullptr, "too little is free");
      if (entry.second != CudaMemory::device) std::memset(memory, 1, bytes);
      cuda_require(cudaMemset(memory, 2, bytes), "cudaMemset");
      driver->synchronize();
      driver->deallocate(memory, bytes);
    };
    try {
      kinds.push(judge_cycles(entry.first, std::min(32_MiB, driver->capacity().free / 8), cycle, findings));
    } catch (const Error& failure) {
      findings.push_back(concat(entry.first, " memory can't be tried: ", failure.what()));
    }
  }
}

}  // namespace trainer::probe
