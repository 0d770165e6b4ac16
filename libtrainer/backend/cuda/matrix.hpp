#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <trainer/precision.hpp>

namespace trainer::internal::cuda {

/// How an operand's numbers are stored.
enum class Format : std::int8_t { fp32, bf16, fp16 };

constexpr Format format_of(Precision precision) {
  return precision == Precision::bf16   ? Format::bf16
         : precision == Precision::fp16 ? Format::fp16
                                        : Format::fp32;
}
constexpr int size_of(Format format) { return format == Format::fp32 ? 4 : 2; }

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> unit) {
  return (value + unit - 1) / unit;
}
template <class T>
constexpr T round_up(T value, std::type_identity_t<T> unit) {
  return ceil_div(value, unit) * unit;
}

/// A row-major matrix in device memory, without its extents.
struct Matrix {
  void* data = nullptr;
  std::int64_t stride = 0;  ///< In elements.
  Format format = Format::fp32;

  /// Inputs and outputs share this type; who gets one as an input doesn't write to it.
  static constexpr Matrix of(const float* data, std::int64_t stride) {
    return {const_cast<float*>(data), stride};
  }
  static constexpr Matrix of(const void* data, std::int64_t stride, Precision type) {
    return {const_cast<void*>(data), stride, format_of(type)};
  }

  /// The part from that element on.
  Matrix at(std::int64_t row, std::int64_t column = 0) const {
    return {static_cast<std::byte*>(data) + (row * stride + column) * size_of(format), stride, format};
  }
};

}  // namespace trainer::internal::cuda
