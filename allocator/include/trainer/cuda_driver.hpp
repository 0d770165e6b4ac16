#pragma once

// Opt-in and header-only: compile it with the CUDA Toolkit's headers (12 or later) and link the CUDA runtime.
// It finds the driver's own calls at run time, so nothing links libcuda.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <trainer/detail/concat.hpp>
#include <trainer/driver.hpp>

namespace trainer {

enum class CudaMemory { device, pinned, managed };

namespace detail {

/// False for a lack of memory; throws for any other failure. No stale error is left behind.
inline bool cuda_granted(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return true;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) return false;
  throw DeviceError(concat(call, " failed: ", cudaGetErrorString(status)));
}

inline bool cuda_granted(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS || status == CUDA_ERROR_OUT_OF_MEMORY) return status == CUDA_SUCCESS;
  // The runtime numbers its errors as the driver does.
  throw DeviceError(concat(call, " failed: ", cudaGetErrorString(static_cast<cudaError_t>(status))));
}

template <class Status>
void cuda_require(Status status, const char* call) {
  if (!cuda_granted(status, call))
    throw OutOfMemory(concat(call, " ran out of memory; free some on the GPU"));
}

/// A call of the driver as CUDA 12.0 declared it.
template <class Function>
Function* cuda_entry_point(const char* name) {
  void* found = nullptr;
  cudaDriverEntryPointQueryResult result{};
#if CUDART_VERSION >= 12050
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault, &result);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &found, cudaEnableDefault, &result);
#endif
  if (status != cudaSuccess) cudaGetLastError();
  if (status != cudaSuccess || found == nullptr) {
    throw Unavailable(concat("the NVIDIA driver doesn't offer ", name, " (", cudaGetErrorString(status),
                             "); install a driver for this CUDA version"));
  }
  return reinterpret_cast<Function*>(found);
}

class CudaDriver final : public Driver {
 public:
  /// Makes the device current, and permits calls that a capture on this or another thread would forbid.
  class Scope {
   public:
    // Unlike cudaSetDevice, a push and a pop start no context on the caller's own device.
    explicit Scope(const CudaDriver& driver) noexcept : driver_(driver) {
      CUdevice current = -1;
      if (driver.current_device_(&current) != CUDA_SUCCESS || current != driver.device_) {
        pushed_ = driver.push_(driver.context_) == CUDA_SUCCESS;
      }
      relaxed_ = succeeded(cudaThreadExchangeStreamCaptureMode(&mode_));
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (relaxed_) succeeded(cudaThreadExchangeStreamCaptureMode(&mode_));
      CUcontext popped = nullptr;
      if (pushed_) driver_.pop_(&popped);
    }

   private:
    const CudaDriver& driver_;
    cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
    bool pushed_ = false;
    bool relaxed_ = false;
  };

  CudaDriver(int ordinal, CudaMemory kind) : ordinal_(ordinal), kind_(kind) {
    int count = 0;
    if (!succeeded(cudaGetDeviceCount(&count)) || ordinal < 0 || ordinal >= count) {
      throw Unavailable(
          concat("there is no device cuda:", ordinal, "; nvidia-smi lists those that there are"));
    }
    cuda_require(get_device_(&device_, ordinal), "cuDeviceGet");
    int mappable = 0;
    cuda_require(attribute_(&mappable, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device_),
                 "cuDeviceGetAttribute");
    cuda_require(retain_(&context_, device_), "starting a CUDA context");
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = ordinal;
    const Scope scope(*this);
    if (kind != CudaMemory::device || mappable == 0 ||
        granularity_(&page_, &properties_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) != CUDA_SUCCESS) {
      page_ = 0;
    }
  }
  CudaDriver(const CudaDriver&) = delete;
  CudaDriver& operator=(const CudaDriver&) = delete;
  ~CudaDriver() override { release_context_(device_); }

  Traits traits() const override {
    const char* kinds[] = {"", " (pinned host memory)", " (managed memory)"};
    return {concat("cuda:", ordinal_, kinds[static_cast<int>(kind_)]), page_, true,
            kind_ != CudaMemory::device};
  }

  Capacity capacity() override {
    if (kind_ == CudaMemory::pinned) return make_host_driver()->capacity();
    const Scope scope(*this);
    Capacity capacity;
    cuda_require(cudaMemGetInfo(&capacity.free, &capacity.total), "cudaMemGetInfo");
    return capacity;
  }

  void* allocate(std::size_t bytes) override {
    // Managed memory beyond what is free is granted, and then pages so slowly that the machine seems hung.
    if (kind_ != CudaMemory::device && bytes > capacity().free) return nullptr;
    const Scope scope(*this);
    void* memory = nullptr;
    const cudaError_t status = kind_ == CudaMemory::device ? cudaMalloc(&memory, bytes)
                               : kind_ == CudaMemory::pinned
                                   ? cudaHostAlloc(&memory, bytes, cudaHostAllocPortable)
                                   : cudaMallocManaged(&memory, bytes, cudaMemAttachGlobal);
    return cuda_granted(status, "allocating CUDA memory") ? memory : nullptr;
  }

  void deallocate(void* segment, std::size_t) noexcept override {
    const Scope scope(*this);
    succeeded(kind_ == CudaMemory::pinned ? cudaFreeHost(segment) : cudaFree(segment));
  }

  void* reserve(std::size_t bytes) override {
    const Scope scope(*this);
    CUdeviceptr range = 0;
    if (reserve_(&range, bytes, page_, 0, 0) != CUDA_SUCCESS) return nullptr;
    return reinterpret_cast<void*>(range);  // NOLINT(performance-no-int-to-ptr)
  }

  void unreserve(void* range, std::size_t bytes) noexcept override {
    const Scope scope(*this);
    unreserve_(reinterpret_cast<CUdeviceptr>(range), bytes);
  }

  // Each page is an allocation of its own, since CUDA can't unmap a part of one.
  bool map(void* first, std::size_t bytes) override {
    if (bytes > 16 * page_ && bytes > capacity().free) return false;
    const Scope scope(*this);
    const auto address = reinterpret_cast<CUdeviceptr>(first);
    CUresult status = CUDA_SUCCESS;
    std::size_t mapped = 0;
    while (status == CUDA_SUCCESS && mapped < bytes) {
      CUmemGenericAllocationHandle memory = 0;
      status = create_(&memory, page_, &properties_, 0);
      if (status != CUDA_SUCCESS) break;
      status = map_(address + mapped, page_, 0, memory, 0);
      release_(memory);  // the mapping keeps it
      if (status == CUDA_SUCCESS) mapped += page_;
    }
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (status == CUDA_SUCCESS) status = set_access_(address, bytes, &access, 1);
    if (status != CUDA_SUCCESS) unmap(first, mapped);
    return cuda_granted(status, "mapping device memory");
  }

  void unmap(void* first, std::size_t bytes) noexcept override {
    const Scope scope(*this);
    for (std::size_t done = 0; done < bytes; done += page_)
      unmap_(reinterpret_cast<CUdeviceptr>(first) + done, page_);
  }

  std::uint64_t stream_id(Stream stream) override {
    if (!is_default(stream)) return read_id(stream);
    const Scope scope(*this);
    return read_id(stream);
  }

  bool capturing(Stream stream) override {
    const Scope scope(*this);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t result = cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status);
    // The legacy stream can't be used while a blocking stream captures.
    if (result == cudaErrorStreamCaptureImplicit) return !succeeded(result);
    cuda_require(result, "cudaStreamIsCapturing");
    return status != cudaStreamCaptureStatusNone;
  }

  Event create_event() override {
    const Scope scope(*this);
    cudaEvent_t event = nullptr;
    return cuda_granted(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate")
               ? event
               : nullptr;
  }

  void destroy_event(Event event) noexcept override {
    const Scope scope(*this);
    succeeded(cudaEventDestroy(static_cast<cudaEvent_t>(event)));
  }

  void record(Event event, Stream stream) override {
    const Scope scope(*this);
    cuda_require(cudaEventRecord(static_cast<cudaEvent_t>(event), static_cast<cudaStream_t>(stream)),
                 "cudaEventRecord");
  }

  bool done(Event event) override {
    const Scope scope(*this);
    const cudaError_t status = cudaEventQuery(static_cast<cudaEvent_t>(event));
    if (status != cudaErrorNotReady) cuda_require(status, "cudaEventQuery");
    return succeeded(status);
  }

  void wait(Event event) override {
    const Scope scope(*this);
    cuda_require(cudaEventSynchronize(static_cast<cudaEvent_t>(event)), "cudaEventSynchronize");
  }

  void synchronize() override {
    const Scope scope(*this);
    cuda_require(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

 private:
  // For calls whose failure can't be acted on, as when the runtime is shutting down.
  static bool succeeded(cudaError_t status) noexcept {
    if (status != cudaSuccess) cudaGetLastError();
    return status == cudaSuccess;
  }

  // These names mean a stream of whichever device is current.
  static bool is_default(Stream stream) {
    return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  }

  static std::uint64_t read_id(Stream stream) {
    unsigned long long id = 0;
    cuda_require(cudaStreamGetId(static_cast<cudaStream_t>(stream), &id),
                 "cudaStreamGetId (to allocate in a capture, use CachingAllocator::capture)");
    return id;
  }

  // NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define TRAINER_ENTRY_POINT(member, function) \
  decltype(function)* member = cuda_entry_point<decltype(function)>(#function)
  TRAINER_ENTRY_POINT(get_device_, cuDeviceGet);
  TRAINER_ENTRY_POINT(attribute_, cuDeviceGetAttribute);
  TRAINER_ENTRY_POINT(retain_, cuDevicePrimaryCtxRetain);
  TRAINER_ENTRY_POINT(release_context_, cuDevicePrimaryCtxRelease);
  TRAINER_ENTRY_POINT(current_device_, cuCtxGetDevice);
  TRAINER_ENTRY_POINT(push_, cuCtxPushCurrent);
  TRAINER_ENTRY_POINT(pop_, cuCtxPopCurrent);
  TRAINER_ENTRY_POINT(granularity_, cuMemGetAllocationGranularity);
  TRAINER_ENTRY_POINT(reserve_, cuMemAddressReserve);
  TRAINER_ENTRY_POINT(unreserve_, cuMemAddressFree);
  TRAINER_ENTRY_POINT(create_, cuMemCreate);
  TRAINER_ENTRY_POINT(release_, cuMemRelease);
  TRAINER_ENTRY_POINT(map_, cuMemMap);
  TRAINER_ENTRY_POINT(unmap_, cuMemUnmap);
  TRAINER_ENTRY_POINT(set_access_, cuMemSetAccess);
#undef TRAINER_ENTRY_POINT
  // NOLINTEND(bugprone-macro-parentheses)

  int ordinal_;
  CudaMemory kind_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUmemAllocationProp properties_{};
  std::size_t page_ = 0;
};

}  // namespace detail

/// One kind of memory of a GPU, for a CachingAllocator. It leaves the caller's current device as it is.
/// Throws Unavailable without a driver or such a device, and OutOfMemory if a CUDA context doesn't fit.
inline std::shared_ptr<Driver> make_cuda_driver(int device, CudaMemory kind = CudaMemory::device) {
  return std::make_shared<detail::CudaDriver>(device, kind);
}

}  // namespace trainer
