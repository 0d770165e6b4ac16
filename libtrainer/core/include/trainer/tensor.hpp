#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include <trainer/error.hpp>

namespace trainer {

enum class DType { float32, int32 };
enum class Location {
  host,
  device,
  deferred,  ///< Nowhere yet: see <trainer/gather.hpp>.
};

template <class T>
concept Element =
    std::same_as<std::remove_const_t<T>, float> || std::same_as<std::remove_const_t<T>, std::int32_t>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<std::remove_const_t<T>, float> ? DType::float32 : DType::int32;

/// Up to four extents, none negative.
class TRAINER_API Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<std::int64_t> extents) : Shape(std::span(extents.begin(), extents.size())) {}
  explicit Shape(std::span<const std::int64_t> extents);

  int rank() const { return rank_; }
  /// Axes past the rank have extent 1.
  std::int64_t operator[](int axis) const { return axis >= 0 && axis < rank_ ? extents_[axis] : 1; }
  std::int64_t elements() const { return (*this)[0] * (*this)[1] * (*this)[2] * (*this)[3]; }
  /// This shape with one extent replaced.
  Shape with(int axis, std::int64_t extent) const;
  std::string to_string() const;
  bool operator==(const Shape&) const = default;

 private:
  std::array<std::int64_t, 4> extents_{};
  int rank_ = 0;
};

/// A dense row-major array in host or device memory. Copies share the elements, as spans do, and keep
/// them alive unless the tensor is a view of the caller's memory.
class TRAINER_API Tensor {
 public:
  Tensor() = default;
  /// Zeros, on the host. Context::tensor makes one on the device.
  explicit Tensor(const Shape& shape, DType dtype = DType::float32);
  /// A copy of the values, on the host.
  Tensor(const Shape& shape, std::span<const float> values);
  Tensor(const Shape& shape, std::span<const std::int32_t> values);
  /// Shares the ownership of existing memory.
  Tensor(std::shared_ptr<void> data, const Shape& shape, DType dtype, Location location);

  /// The caller's memory, not copied and not owned. The library never writes to the tensors of a batch.
  template <Element T>
  static Tensor view(T* data, const Shape& shape, Location location = Location::host) {
    return {std::shared_ptr<void>(std::shared_ptr<void>(), const_cast<std::remove_const_t<T>*>(data)), shape,
            dtype_of<T>, location};
  }

  /// False for a default-constructed tensor, which stands for "none".
  explicit operator bool() const { return shape_.rank() > 0; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  Location location() const { return location_; }
  std::size_t size() const { return *this ? static_cast<std::size_t>(shape_.elements()) : 0; }
  std::size_t bytes() const { return size() * 4; }

  void* address() const { return data_.get(); }
  /// The first element, on whichever side it lies; null for "none". Throws if T is not the element type.
  template <Element T = float>
  T* data() const {
    if (*this && dtype_ != dtype_of<T>) refuse_type();
    if (location_ == Location::deferred) refuse_location();
    return static_cast<T*>(data_.get());
  }
  /// The elements of a host tensor.
  template <Element T = float>
  std::span<T> values() const {
    if (location_ != Location::host) refuse_location();
    return {data<T>(), size()};
  }

  /// The same elements under another shape.
  Tensor reshaped(const Shape& shape) const;
  /// `count` entries of the first axis from `first` on, shared.
  Tensor slice(std::int64_t first, std::int64_t count) const;

 private:
  [[noreturn]] void refuse_type() const;
  [[noreturn]] void refuse_location() const;

  std::shared_ptr<void> data_;
  Shape shape_;
  DType dtype_ = DType::float32;
  Location location_ = Location::host;
};

}  // namespace trainer
