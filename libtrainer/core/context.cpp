#include <cstring>

#include <trainer/context.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/gather.hpp>

#include "internal/context_state.hpp"

namespace trainer {

std::string_view version() { return TRAINER_VERSION; }

Context::Context(const ContextOptions& options) : state_(std::make_shared<internal::ContextState>(options)) {}

const ContextOptions& Context::options() const { return state_->options(); }
const std::string& Context::device() const { return state_->device(); }
const std::string& Context::description() const { return state_->description(); }
Location Context::location() const { return state_->backend().location(); }
Stream Context::stream() const { return state_->backend().stream(); }
CachingAllocator& Context::allocator() const { return state_->backend().allocator(); }
void Context::synchronize() const { state_->backend().synchronize(); }
void Context::trim() const { state_->trim(); }
void Context::log(LogLevel level, std::string_view message) const { state_->log(level, message); }

Tensor Context::tensor(const Shape& shape, DType dtype, Use use) const {
  Tensor zeros(state_->allocate(4 * shape.elements(), use), shape, dtype, location());
  if (zeros.size() > 0) state_->backend().zero(zeros.address(), zeros.bytes());
  return zeros;
}

void Context::copy(const Tensor& from, const Tensor& to) const {
  require(from.size() == to.size() && from.dtype() == to.dtype(), "can't copy a tensor of shape ",
          from.shape(), " to one of shape ", to.shape(),
          from.dtype() != to.dtype() ? " and another type" : "");
  require(to.location() != Location::deferred, "can't copy to a deferred tensor");
  if (from.location() == Location::deferred) return copy(materialize(from), to);
  const int on_device = (from.location() == Location::device) + (to.location() == Location::device);
  require(on_device == 0 || location() != Location::host, "a context on the CPU can't copy device memory");
  if (from.size() == 0) return;
  if (on_device == 0) {
    std::memmove(to.address(), from.address(), from.bytes());
    return;
  }
  state_->backend().copy(to.address(), from.address(), from.bytes());
  if (on_device == 1) synchronize();
}

Tensor Context::upload(const Tensor& tensor) const {
  if (!tensor) return {};
  Tensor uploaded = this->tensor(tensor.shape(), tensor.dtype());
  copy(tensor, uploaded);
  return uploaded;
}

Tensor Context::download(const Tensor& tensor) const {
  if (!tensor) return {};
  Tensor downloaded(tensor.shape(), tensor.dtype());
  copy(tensor, downloaded);
  return downloaded;
}

}  // namespace trainer
