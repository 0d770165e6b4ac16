#include "internal/conversion.hpp"

#include <Eigen/Core>

namespace trainer::internal {
namespace {

// C++20 has no 16-bit types. Eigen's compute with no subnormal float, so flushing those to zero changes no
// result.
void with_type(Precision type, const auto& work) {
  if (type == Precision::bf16) return work(Eigen::bfloat16());
  if (type == Precision::fp16) return work(Eigen::half());
  work(float());
}

}  // namespace

void convert_on_host(const Conversion& conversion, std::size_t first, std::size_t end) {
  with_type(conversion.from_type, [&]<class From>(From) {
    with_type(conversion.to_type, [&]<class To>(To) {
      const auto* from = static_cast<const From*>(conversion.from);
      auto* to = static_cast<To*>(conversion.to);
      for (std::size_t i = first; i < end; ++i) {
        const float value = from != nullptr ? static_cast<float>(from[i]) : 0;
        to[i] = static_cast<To>(conversion.add ? static_cast<float>(to[i]) + value : value);
      }
    });
  });
}

}  // namespace trainer::internal
