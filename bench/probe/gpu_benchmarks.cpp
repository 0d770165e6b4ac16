#include <cublas_v2.h>
#include <cudnn.h>

#include <future>
#include <mutex>
#include <set>

#include <trainer/cuda.hpp>
#include <trainer/cuda_driver.hpp>

#include "bench/allocator_timing.hpp"
#include "bench/outcome.hpp"
#include "bench/probe/probe.hpp"
#include "libraries.hpp"

namespace trainer::probe {
namespace {

using detail::concat;
using detail::cuda_require;

using OwnStream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;

OwnStream make_stream(int device) {
  cudaStream_t stream = nullptr;
  cuda_require(cudaSetDevice(device), "cudaSetDevice");
  cuda_require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return {stream, cudaStreamDestroy};
}

double device_used() { return device_used_mib().value_or(0); }

/// A host program's own products, through leased handles.
class Products {
 public:
  explicit Products(const Context& context) : context_(context), matrices_(context.tensor({2, side, side})) {
    context.synchronize();
  }

  // Every product writes the same zeros, so they can share their result.
  void multiply(cublasHandle_t handle) const {
    const float one = 1, zero = 0;
    float* input = matrices_.data();
    TRAINER_CUBLAS(cublasSgemm, handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, input, side, input,
                   side, &zero, input + side * side, side);
  }

  void run_on(cudaStream_t stream) {
    const auto blas = cuda::lease_cublas(context_, stream);
    const auto dnn = cuda::lease_cudnn(context_, stream);
    multiply(blas.get());
    const std::lock_guard lock(mutex_);
    cublas_seen_.insert(blas.get());
    cudnn_seen_.insert(dnn.get());
  }

  Json row(const char* load, double cost) const {
    return Json()
        .set("load", load)
        .set("cublas_handles", cublas_seen_.size())
        .set("cudnn_handles", cudnn_seen_.size())
        .set("device_mib", cost);
  }

 private:
  static constexpr int side = 256;
  Context context_;
  Tensor matrices_;
  std::mutex mutex_;
  std::set<void*> cublas_seen_, cudnn_seen_;
};

/// The streams are the host program's own cost, with or without a pool.
std::vector<OwnStream> make_streams(int device) {
  std::vector<OwnStream> streams;
  while (streams.size() < 64) streams.push_back(make_stream(device));
  return streams;
}

/// 1,000 of them, eight at a time, each with a stream of its own.
void in_short_lived_threads(int device, const std::function<void(cudaStream_t)>& work) {
  for (int wave = 0; wave < 125; ++wave) {
    std::vector<std::future<void>> threads(8);
    for (auto& thread : threads)
      thread = std::async(std::launch::async, [&] { work(make_stream(device).get()); });
    for (auto& thread : threads) thread.get();
  }
}

}  // namespace

Json time_device_allocators(int device) {
  const OwnStream stream = make_stream(device);
  CachingAllocator allocator(make_cuda_driver(device));
  Json times = bench::time_cached_pairs(allocator, stream.get());

  cudaMemPool_t pool = nullptr;
  std::uint64_t keep_all = UINT64_MAX;
  cuda_require(cudaDeviceGetDefaultMemPool(&pool, device), "cudaDeviceGetDefaultMemPool");
  cuda_require(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all),
               "cudaMemPoolSetAttribute");
  void* block = nullptr;
  times.set("cudaMallocAsync", bench::median_ns(10000, [&](int) {
              cuda_require(cudaMallocAsync(&block, bench::timed_block, stream.get()), "cudaMallocAsync");
              cuda_require(cudaFreeAsync(block, stream.get()), "cudaFreeAsync");
            }));
  return times.set("cudaMalloc", bench::median_ns(20, [&](int) {
                     cuda_require(cudaMalloc(&block, bench::timed_block), "cudaMalloc");
                     cuda_require(cudaFree(block), "cudaFree");
                   }));
}

Json measure_leases(int device) {
  const Context context({.device = concat("cuda:", device)});
  start_gpu(device);
  Products products(context);
  const std::vector<OwnStream> streams = make_streams(device);

  const double start = device_used();
  products.run_on(streams[0].get());
  Json loads = Json().push(products.row("one stream", device_used() - start));
  for (int round = 0; round < 4; ++round) {
    for (const OwnStream& stream : streams) products.run_on(stream.get());
  }
  loads.push(products.row("64 streams in turn", device_used() - start));
  for (const char* load : {"then 1,000 short-lived threads", "then 1,000 more"}) {
    in_short_lived_threads(device, [&](cudaStream_t stream) { products.run_on(stream); });
    loads.push(products.row(load, device_used() - start));
  }

  const double lease_ns = bench::median_ns(200, [&](int) { cuda::lease_cublas(context, streams[0].get()); });
  return Json().set("loads", loads).set("lease_ns", lease_ns);
}

// The handles and workspaces last until the process ends, which is next.
Json measure_cap_without_pool(int device) {
  const Context context({.device = concat("cuda:", device)});
  start_gpu(device);
  const Products products(context);
  const Tensor touched = context.tensor({1});
  const std::vector<OwnStream> streams = make_streams(device);

  const double start = device_used();
  for (std::size_t i = 0; i < cuda::cublas_handle_cap; ++i) {
    cublasHandle_t handle = nullptr;
    void* workspace = nullptr;
    TRAINER_CUBLAS(cublasCreate, &handle);
    TRAINER_CUBLAS(cublasSetStream, handle, streams[i].get());
    cuda_require(cudaMalloc(&workspace, cuda::cublas_workspace_bytes), "cudaMalloc");
    TRAINER_CUBLAS(cublasSetWorkspace, handle, workspace, cuda::cublas_workspace_bytes);
    products.multiply(handle);
  }
  for (std::size_t i = 0; i < cuda::cudnn_handle_cap; ++i) {
    cudnnHandle_t handle = nullptr;
    TRAINER_CUDNN(cudnnCreate, &handle);
    TRAINER_CUDNN(cudnnSetStream, handle, streams[i].get());
  }
  const double handles = device_used() - start;
  in_short_lived_threads(device, [&](cudaStream_t stream) {
    cuda_require(cudaMemsetAsync(touched.address(), 0, touched.bytes(), stream), "cudaMemsetAsync");
  });
  return Json().set("handles_mib", handles).set("threads_mib", device_used() - start - handles);
}

}  // namespace trainer::probe
