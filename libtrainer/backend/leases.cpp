#include <trainer/cuda.hpp>

#include "internal/context_state.hpp"

namespace trainer::cuda {
namespace {

using internal::VendorLibrary;

template <class Handle>
Lease<Handle> lease(const Context& context, VendorLibrary library, std::optional<Stream> stream) {
  struct Kept {
    Context context;  // outlives the lease, whose workspace is the context's
    std::shared_ptr<void> handle;
  };
  auto kept = std::make_shared<Kept>(
      Kept{context, context.state().backend().lease(library, stream.value_or(context.stream()))});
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

void release_handles(const Context& context) { context.state().backend().release_handles(); }

}  // namespace trainer::cuda
