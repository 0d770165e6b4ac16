#include <algorithm>
#include <cmath>
#include <numbers>

#include <trainer/detail/concat.hpp>

#include "internal/model_state.hpp"

namespace trainer::internal {
namespace {

// In (0, 1).
double uniform(std::uint64_t bits) { return (static_cast<double>(bits & 0xFFFFFFFFU) + 0.5) * 0x1p-32; }

double normal(std::uint64_t bits) {
  return std::sqrt(-2 * std::log(uniform(bits))) * std::cos(2 * std::numbers::pi * uniform(bits >> 32U));
}

}  // namespace

Tensor draw_parameter(const Parameter& parameter, std::uint64_t key) {
  Tensor drawn(parameter.shape);
  const std::span<float> values = drawn.values();
  const auto [kind, scale] = parameter.init;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double unit = kind == Init::Kind::constant  ? 1
                        : kind == Init::Kind::uniform ? 2 * uniform(mix(key, i)) - 1
                                                      : normal(mix(key, i));
    values[i] = static_cast<float>(scale * unit);
  }
  return drawn;
}

}  // namespace trainer::internal
