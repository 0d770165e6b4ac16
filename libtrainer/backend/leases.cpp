#include <trainer/cuda.hpp>
#include <trainer/detail/messages.hpp>

#include "internal/context_state.hpp"
#include "internal/cuda_module.hpp"

namespace trainer::cuda {
namespace {

using internal::VendorLibrary;

internal::GpuBackend& gpu_of(const Context& context) {
  require<Unavailable>(context.location() != Location::host,
                       "a context on the CPU has no GPU handles; make one with the device \"cuda\"");
  return static_cast<internal::GpuBackend&>(context.state().backend());
}

template <class Handle>
Lease<Handle> lease(const Context& context, VendorLibrary library, std::optional<Stream> stream) {
  struct Kept {
    Context context;  // outlives the lease, whose workspace is the context's
    std::shared_ptr<void> handle;
  };
  auto kept = std::make_shared<Kept>(
      Kept{context, gpu_of(context).lease(library, stream.value_or(context.stream()))});
  auto* handle = static_cast<Handle*>(kept->handle.get());
  return {handle, EndLease{std::move(kept)}};
}

}  // namespace

Lease<cudnnContext> lease_cudnn(const Context& context, std::optional<Stream> stream) {
  return lease<cudnnContext>(context, VendorLibrary::cudnn, stream);
}

Lease<cublasContext> lease_cublas(const Context& context, std::optional<Stream> stream) {
  return lease<cublasContext>(context, VendorLibrary::cublas, stream);
}

Lease<cusolverDnContext> lease_cusolver(const Context& context, std::optional<Stream> stream) {
  return lease<cusolverDnContext>(context, VendorLibrary::cusolver, stream);
}

void release_handles(const Context& context) {
  if (context.location() == Location::device) gpu_of(context).release_handles();
}

}  // namespace trainer::cuda
