#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include <trainer/detail/messages.hpp>
#include <trainer/tensor.hpp>

#include "internal/context_state.hpp"

namespace trainer {
namespace {

std::atomic<std::size_t> held_bytes;

template <class T>
void copy_values(std::span<const T> values, const Tensor& tensor) {
  require(values.size() == tensor.size(), "a tensor of shape ", tensor.shape(), " needs ", tensor.size(),
          " values, not ", values.size());
  std::ranges::copy(values, tensor.data<T>());
}

}  // namespace

std::size_t internal::host_tensor_bytes() { return held_bytes; }

Shape::Shape(std::span<const std::int64_t> extents) : rank_(static_cast<int>(extents.size())) {
  require(extents.size() <= extents_.size(), "a shape has at most 4 axes, not ", extents.size());
  std::ranges::copy(extents, extents_.begin());
  double elements = 1;
  for (const std::int64_t extent : extents) {
    require(extent >= 0, "the shape ", *this, " has a negative extent");
    elements *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  }
  require(elements <= 0x1p48, "the shape ", *this, " is too large");
}

Shape Shape::with(int axis, std::int64_t extent) const {
  require(axis >= 0 && axis < rank_, "the shape ", *this, " has no axis ", axis);
  auto extents = extents_;
  extents[axis] = extent;
  return Shape(std::span<const std::int64_t>(extents.data(), rank_));
}

std::string Shape::to_string() const { return concat('[', std::span(extents_.data(), rank_), ']'); }

Tensor::Tensor(const Shape& shape, DType dtype) : shape_(shape), dtype_(dtype) {
  void* zeros = std::calloc(std::max<std::size_t>(bytes(), 1), 1);
  if (zeros == nullptr)
    throw OutOfMemory(concat("the host has no room for a tensor of shape ", shape, " (",
                             detail::format_bytes(bytes()), ")"));
  held_bytes += bytes();
  data_.reset(zeros, [size = bytes()](void* done) {
    std::free(done);
    held_bytes -= size;
  });
}

Tensor::Tensor(const Shape& shape, std::span<const float> values) : Tensor(shape, DType::float32) {
  copy_values(values, *this);
}

Tensor::Tensor(const Shape& shape, std::span<const std::int32_t> values) : Tensor(shape, DType::int32) {
  copy_values(values, *this);
}

Tensor::Tensor(std::shared_ptr<void> data, const Shape& shape, DType dtype, Location location)
    : data_(std::move(data)), shape_(shape), dtype_(dtype), location_(location) {
  require(data_.get() != nullptr || size() == 0, "a tensor of shape ", shape, " was given a null pointer");
}

Tensor Tensor::reshaped(const Shape& shape) const {
  require(*this && shape.elements() == shape_.elements(), "can't reshape ", shape_, " to ", shape);
  if (location_ == Location::deferred && (shape[0] != shape_[0] || shape[1] != shape_[1])) refuse_location();
  return {data_, shape, dtype_, location_};
}

Tensor Tensor::slice(std::int64_t first, std::int64_t count) const {
  require(*this && first >= 0 && count >= 0 && count <= shape_[0] - first, "can't take ", count,
          " entries from ", first, " on of ", shape_);
  if (location_ == Location::deferred) refuse_location();
  std::byte* start = static_cast<std::byte*>(data_.get()) + 4 * shape_.with(0, first).elements();
  return {std::shared_ptr<void>(data_, start), shape_.with(0, count), dtype_, location_};
}

void Tensor::refuse_type() const {
  throw InvalidArgument(concat("the tensor of shape ", shape_.to_string(), " holds ",
                               dtype_ == DType::int32 ? "int32, not float32" : "float32, not int32"));
}

void Tensor::refuse_location() const {
  require(location_ != Location::deferred,
          "the tensor is deferred and has no elements yet; materialize() makes them");
  throw InvalidArgument("the tensor lies in device memory; Context::download copies it to the host");
}

}  // namespace trainer
