#include <cublas_v2.h>
#include <cudnn.h>

#include <array>
#include <future>
#include <mutex>
#include <set>

#include <trainer/cuda.hpp>
#include <trainer/cuda_driver.hpp>
#include <trainer/detail/messages.hpp>

#include "apps/doctor/probe/probe.hpp"
#include "bench/allocator_timing.hpp"
#include "bench/outcome.hpp"
#include "libraries.hpp"

namespace trainer::probe {
namespace {

using detail::cuda_require;

using OwnStream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;

OwnStream make_stream(int device) {
  cudaStream_t stream = nullptr;
  cuda_require(cudaSetDevice(device), "cudaSetDevice");
  cuda_require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return {stream, cudaStreamDestroy};
}

double device_used() { return device_used_mib().value_or(0); }

/// A host program's own products. Every one writes the same zeros, so they can share their result.
class Products {
 public:
  explicit Products(const Context& context) : matrices_(context.tensor({2, side, side})) {
    context.synchronize();
  }

  void run_with(cublasHandle_t blas, cudnnHandle_t dnn) {
    const float one = 1, zero = 0;
    float* input = matrices_.data();
    TRAINER_CUBLAS(cublasSgemm, blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, input, side, input,
                   side, &zero, input + side * side, side);
    const std::lock_guard lock(mutex_);
    cublas_seen_.insert(blas);
    cudnn_seen_.insert(dnn);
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

/// What the device holds after each load, beyond what it held before the first.
Json apply_loads(int device, const Products& products, const std::function<void(cudaStream_t)>& work) {
  const std::vector<OwnStream> streams = make_streams(device);
  const double start = device_used();
  work(streams[0].get());
  Json loads = Json().push(products.row("one stream", device_used() - start));
  for (int round = 0; round < 4; ++round) {
    for (const OwnStream& stream : streams) work(stream.get());
  }
  loads.push(products.row("64 streams in turn", device_used() - start));
  for (const char* load : {"then 1,000 short-lived threads", "then 1,000 more"}) {
    in_short_lived_threads(device, work);
    loads.push(products.row(load, device_used() - start));
  }
  return loads;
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
  const Json loads = apply_loads(device, products, [&](cudaStream_t stream) {
    products.run_with(cuda::lease_cublas(context, stream).get(), cuda::lease_cudnn(context, stream).get());
  });
  const double lease_ns = bench::median_ns(200, [&](int) { cuda::lease_cublas(context); });
  return Json().set("loads", loads).set("lease_ns", lease_ns);
}

// The same loads on the cap's worth of plain handles, which take turns. They and their workspaces last until
// the process ends, which is next.
Json measure_cap_without_pool(int device) {
  const Context context({.device = concat("cuda:", device)});
  start_gpu(device);
  Products products(context);
  std::array<cublasHandle_t, cuda::cublas_handle_cap> blas{};
  std::array<void*, cuda::cublas_handle_cap> workspaces{};
  std::array<cudnnHandle_t, cuda::cudnn_handle_cap> dnn{};
  std::mutex mutex;
  std::size_t turn = 0;
  return apply_loads(device, products, [&](cudaStream_t stream) {
    const std::lock_guard lock(mutex);
    const std::size_t i = turn % blas.size(), j = turn % dnn.size();
    ++turn;
    if (blas[i] == nullptr) {
      TRAINER_CUBLAS(cublasCreate, &blas[i]);
      cuda_require(cudaMalloc(&workspaces[i], cuda::cublas_workspace_bytes), "cudaMalloc");
    }
    if (dnn[j] == nullptr) TRAINER_CUDNN(cudnnCreate, &dnn[j]);
    TRAINER_CUBLAS(cublasSetStream, blas[i], stream);
    TRAINER_CUBLAS(cublasSetWorkspace, blas[i], workspaces[i], cuda::cublas_workspace_bytes);
    TRAINER_CUDNN(cudnnSetStream, dnn[j], stream);
    products.run_with(blas[i], dnn[j]);
    cuda_require(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  });
}

}  // namespace trainer::probe
