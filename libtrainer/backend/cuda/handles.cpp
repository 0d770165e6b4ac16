#include "handles.hpp"

#include <cublasLt.h>
#include <cudnn.h>
#include <cusolverDn.h>

#include <algorithm>
#include <array>
#include <map>

#include <trainer/cuda_driver.hpp>
#include <trainer/handle_registry.hpp>

#include "costs.hpp"
#include "libraries.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::CudaDriver;
using namespace trainer::cuda;

constexpr std::array<const char*, 3> library_names = {"cuDNN", "cuBLAS", "cuSOLVER"};
// With less than this free, a library may fail to start, and say nothing of memory.
constexpr std::size_t room_to_start = 384_MiB;

template <class Handle>
Handle* create_charged(const char* name, const SharedLibrary& (*load)(), void (*create)(Handle**)) {
  load();  // it makes its own charge
  Handle* handle = nullptr;
  try {
    charge(name, [&] { create(&handle); });
  } catch (const DeviceError& failure) {
    std::size_t free = 0, total = 0;
    if (!detail::cuda_granted(cudaMemGetInfo(&free, &total), "cudaMemGetInfo") || free >= room_to_start)
      throw;
    throw OutOfMemory(detail::concat(failure.what(), ", with ", detail::format_bytes(free),
                                     " free on the GPU; free more for ", name));
  }
  return handle;
}

/// Without `destroy`, the handles last as long as their CUDA context.
template <class Handle>
HandleKind kind_of(VendorLibrary library, std::size_t cap, const SharedLibrary& (*load)(),
                   void (*create)(Handle**), void (*bind)(Handle*, cudaStream_t),
                   void (*destroy)(Handle*) = nullptr) {
  const char* name = library_names.at(static_cast<std::size_t>(library));
  const auto bind_any = [=](void* handle, Stream stream) {
    bind(static_cast<Handle*>(handle), static_cast<cudaStream_t>(stream));
  };
  const auto destroy_charged = [=](void* handle) noexcept {
    try {
      if (destroy != nullptr) charge(name, [=] { destroy(static_cast<Handle*>(handle)); });
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // The device has failed, and the handle went with it.
    }
  };
  return {.name = name,
          .cap = cap,
          .serves_graphs = library == VendorLibrary::cudnn,
          .create = [=] { return create_charged(name, load, create); },
          .bind = bind_any,
          .destroy = destroy_charged};
}

HandleKind cudnn_kind() {
  return kind_of<cudnnContext>(
      VendorLibrary::cudnn, cudnn_handle_cap, cudnn_library,
      [](cudnnHandle_t* made) { TRAINER_CUDNN(cudnnCreate, made); },
      [](cudnnHandle_t handle, cudaStream_t stream) { TRAINER_CUDNN(cudnnSetStream, handle, stream); });
}

HandleKind cublas_kind() {
  return kind_of<cublasContext>(
      VendorLibrary::cublas, cublas_handle_cap, cublas_library,
      [](cublasHandle_t* made) { TRAINER_CUBLAS(cublasCreate, made); },
      [](cublasHandle_t handle, cudaStream_t stream) {
        TRAINER_CUBLAS(cublasSetStream, handle, stream);  // drops the last workspace
        TRAINER_CUBLAS(cublasSetPointerMode, handle, CUBLAS_POINTER_MODE_HOST);
        TRAINER_CUBLAS(cublasSetMathMode, handle, CUBLAS_DEFAULT_MATH);
        TRAINER_CUBLAS(cublasSetAtomicsMode, handle, CUBLAS_ATOMICS_NOT_ALLOWED);
      },
      [](cublasHandle_t handle) { TRAINER_CUBLAS(cublasDestroy, handle); });
}

HandleKind cusolver_kind() {
  return kind_of<cusolverDnContext>(
      VendorLibrary::cusolver, cusolver_handle_cap, cusolver_library,
      [](cusolverDnHandle_t* made) { TRAINER_CUSOLVER(cusolverDnCreate, made); },
      [](cusolverDnHandle_t handle, cudaStream_t stream) {
        TRAINER_CUSOLVER(cusolverDnSetStream, handle, stream);
      },
      [](cusolverDnHandle_t handle) { TRAINER_CUSOLVER(cusolverDnDestroy, handle); });
}

/// The handles of one CUDA context.
struct Pool {
  explicit Pool(const std::shared_ptr<Driver>& driver)
      : registries{{{driver, cudnn_kind()}, {driver, cublas_kind()}, {driver, cusolver_kind()}}} {}

  std::array<HandleRegistry, 3> registries;  // in the order of VendorLibrary
  std::mutex mutex;
  cublasLtHandle_t cublaslt = nullptr;
};

// Never destroyed: no static destructor may call CUDA, and a reset device has taken its handles with it.
struct Pools {
  std::mutex mutex;
  std::map<int, std::shared_ptr<CudaDriver>> drivers;
  std::map<std::uint64_t, Pool> by_context;
};

Pools& pools() {
  static auto* const only = new Pools;
  return *only;
}

/// Makes a device current for as long as it lives, and finds the pool of its CUDA context.
class OnDevice {
 public:
  explicit OnDevice(int device) : driver_(driver_of(device)), scope_(*driver_) {
    if (current_context_id() == 0) detail::cuda_require(cudaFree(nullptr), "starting a CUDA context");
    const std::uint64_t context = current_context_id();
    const std::lock_guard lock(pools().mutex);
    pool_ = &pools().by_context.try_emplace(context, driver_).first->second;
  }

  Driver& driver() const { return *driver_; }
  Pool& pool() const { return *pool_; }

 private:
  static std::shared_ptr<CudaDriver> driver_of(int device) {
    const std::lock_guard lock(pools().mutex);
    std::shared_ptr<CudaDriver>& driver = pools().drivers[device];
    if (!driver) driver = std::make_shared<CudaDriver>(device, CudaMemory::device);
    return driver;
  }

  std::shared_ptr<CudaDriver> driver_;
  CudaDriver::Scope scope_;
  Pool* pool_ = nullptr;
};

struct Leased {
  explicit Leased(HandleRegistry::Lease taken) : handle(std::move(taken)) {}

  HandleRegistry::Lease handle;
  std::shared_ptr<void> workspace;
};

template <class Handle>
Lease<Handle> typed(std::shared_ptr<void> lease) {
  auto* handle = static_cast<Handle*>(lease.get());
  return {handle, {std::move(lease)}};
}

}  // namespace

std::shared_ptr<void> lease(VendorLibrary library, int device, Stream stream, CachingAllocator* cache) {
  const OnDevice current(device);
  HandleRegistry& registry = current.pool().registries.at(static_cast<std::size_t>(library));
  if (cache != nullptr && registry.size() == 0 && current.driver().capacity().free < room_to_start)
    cache->trim();

  auto leased = std::make_shared<Leased>(registry.lease(stream, cache));
  void* handle = leased->handle.get();
  if (library == VendorLibrary::cublas && cache != nullptr && !current.driver().capturing(stream)) {
    leased->workspace = {cache->allocate(cublas_workspace_bytes, stream, Use::workspace),
                         [cache, stream](void* block) {
                           cache->deallocate(block);
                           cache->fence(stream);
                         }};
    TRAINER_CUBLAS(cublasSetWorkspace, static_cast<cublasHandle_t>(handle), leased->workspace.get(),
                   cublas_workspace_bytes);
  }
  return {leased, handle};
}

Lease<cudnnContext> lease_cudnn(int device, Stream stream, CachingAllocator* cache) {
  return typed<cudnnContext>(lease(VendorLibrary::cudnn, device, stream, cache));
}

Lease<cublasContext> lease_cublas(int device, Stream stream, CachingAllocator* cache) {
  return typed<cublasContext>(lease(VendorLibrary::cublas, device, stream, cache));
}

Lease<cusolverDnContext> lease_cusolver(int device, Stream stream, CachingAllocator* cache) {
  return typed<cusolverDnContext>(lease(VendorLibrary::cusolver, device, stream, cache));
}

cublasLtContext* cublaslt_handle(int device) {
  const OnDevice current(device);
  const std::lock_guard lock(current.pool().mutex);
  cublasLtHandle_t& handle = current.pool().cublaslt;
  if (handle == nullptr) {
    handle = create_charged<cublasLtContext>(
        "cuBLASLt", cublaslt_library, [](cublasLtHandle_t* made) { TRAINER_CUBLASLT(cublasLtCreate, made); });
  }
  return handle;
}

void retire_handles(int device, Stream stream) noexcept {
  try {
    const OnDevice current(device);
    if (current.driver().capturing(stream)) return;
    for (HandleRegistry& registry : current.pool().registries) registry.retire(stream);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // CUDA has failed or shut down; at worst, handles pass on at the cap.
  }
}

void release_handles(int device) {
  const OnDevice current(device);
  for (HandleRegistry& registry : current.pool().registries) registry.trim();
}

DeviceAccounts device_accounts(int device) {
  const OnDevice current(device);
  DeviceAccounts accounts = read_accounts();
  for (std::size_t library = 0; library < library_names.size(); ++library) {
    const std::size_t handles = current.pool().registries[library].size();
    const auto account =
        std::ranges::find(accounts.holders, library_names[library], &DeviceAccounts::Holder::name);
    if (handles > 0 && account != accounts.holders.end())
      account->name += detail::concat(" with ", handles, handles == 1 ? " handle" : " handles");
  }
  return accounts;
}

}  // namespace trainer::internal::cuda
