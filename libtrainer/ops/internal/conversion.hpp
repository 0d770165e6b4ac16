#pragma once

#include <cstddef>

#include <trainer/precision.hpp>

namespace trainer::internal {

/// A copy of an array between fp32, bf16 and fp16, which rounds to the nearest even number.
struct Conversion {
  const void* from;  ///< Null to write zeros, without `add`.
  Precision from_type;
  void* to;
  Precision to_type;
  std::size_t count;
  bool add = false;  ///< to += from, summed in fp32.
};

/// Converts the elements from `first` up to `end` on this thread.
void convert_on_host(const Conversion& conversion, std::size_t first, std::size_t end);

}  // namespace trainer::internal
