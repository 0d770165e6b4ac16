#include <cublas_v2.h>

#include <future>
#include <mutex>
#include <set>

#include <trainer/cuda.hpp>
#include <trainer/detail/concat.hpp>

#include "internal/shared_library.hpp"
#include "memory/gpu/host_program.hpp"

using namespace trainer;

namespace {

// The copy that the first lease has loaded.
const internal::SharedLibrary& cublas() {
  static const internal::SharedLibrary library(detail::concat("libcublas.so.", CUBLAS_VER_MAJOR));
  return library;
}

/// Returns the handle that computed the right product of a vector of twos with itself, or else null.
void* product(const Context& context, const Tensor& twos, cudaStream_t stream) {
  const auto lease = cuda::lease_cublas(context, stream);
  const int count = static_cast<int>(twos.size());
  cudaStream_t bound = nullptr;
  float sum = 0;
  const bool worked =
      TRAINER_SYMBOL(cublas(), cublasGetStream)(lease.get(), &bound) == 0 &&
      TRAINER_SYMBOL(cublas(), cublasSdot)(lease.get(), count, twos.data(), 1, twos.data(), 1, &sum) == 0;
  void* const handle = lease.get();
  return worked && bound == stream && sum == 4.0F * count ? handle : nullptr;
}

Tensor twos_on(const Context& context) { return context.upload(Tensor({4096}, std::vector(4096, 2.0F))); }

}  // namespace

TEST_CASE("many streams and short-lived threads share the cap's worth of handles", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  const Tensor twos = twos_on(*context);
  std::set<void*> blas, dnn;
  for (const test::OwnStream& stream : std::vector<test::OwnStream>(64)) {
    blas.insert(product(*context, twos, stream.get()));
    dnn.insert(cuda::lease_cudnn(*context, stream.get()).get());
  }
  for (int wave = 0; wave < 125; ++wave) {
    std::vector<std::future<void*>> threads(8);
    for (auto& thread : threads) {
      thread =
          std::async(std::launch::async, [&] { return product(*context, twos, test::OwnStream().get()); });
    }
    for (auto& thread : threads) blas.insert(thread.get());
  }
  CHECK_FALSE(blas.contains(nullptr));
  CHECK(blas.size() <= 4);
  CHECK(dnn.size() <= 8);
  CHECK(context->allocator().statistics().of(Use::workspace) == 0);
  CHECK(context->allocator().statistics().peak_reserved <= 4 * 32_MiB + 2_MiB);

  const std::size_t before = test::device_used();
  cuda::release_handles(*context);
  CHECK(test::device_used() < before);
}

TEST_CASE("a cache that holds the whole card gives way to a first handle", "[gpu]") {
  const auto context = test::gpu_context({.caching = true});
  if (!context) return;
  cuda::release_handles(*context);
  // The host takes most of the card in one call, which is far quicker than mapping it page by page.
  CachingAllocator& allocator = context->allocator();
  void* ballast = nullptr;
  test::must(cudaMalloc(&ballast, allocator.available() - std::min(allocator.available(), 1_GiB)));
  const std::unique_ptr<void, cudaError_t (*)(void*)> owner(ballast, cudaFree);
  allocator.deallocate(allocator.allocate(allocator.available() - 16_MiB, context->stream()));
  CHECK(allocator.statistics().reserved > 512_MiB);
  CHECK(cuda::lease_cusolver(*context) != nullptr);
  CHECK(allocator.statistics().reserved == 0);
  cuda::release_handles(*context);
}
