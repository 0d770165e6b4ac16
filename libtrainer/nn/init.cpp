#include <cmath>
#include <numbers>

#include <trainer/detail/messages.hpp>
#include <trainer/linalg.hpp>

#include "internal/model_state.hpp"

namespace trainer::internal {
namespace {

// In (0, 1).
double uniform(std::uint64_t bits) { return (static_cast<double>(bits & 0xFFFFFFFFU) + 0.5) * 0x1p-32; }

double normal(std::uint64_t bits) {
  return std::sqrt(-2 * std::log(uniform(bits))) * std::cos(2 * std::numbers::pi * uniform(bits >> 32U));
}

// Replaces each block of Gaussian rows by the Q of its factorisation. Blocks are square, or where the rows
// don't divide so, there is one.
void orthogonalise(const Parameter& parameter, std::span<float> values) {
  const std::int64_t columns = parameter.shape[1];
  require(parameter.shape.rank() == 2 && parameter.shape[0] >= columns, "the parameter ", parameter.name,
          " of shape ", parameter.shape, " can't start orthogonal: it must be a square or tall matrix");
  const std::int64_t rows = parameter.shape[0] % columns == 0 ? columns : parameter.shape[0];
  linalg::Solver solver({.placement = linalg::Placement::cpu, .repeatable = true});
  for (float* block = values.data(); block != values.data() + values.size(); block += rows * columns) {
    const auto factors = solver.qr<float>({block, rows, columns});
    for (std::int64_t i = 0; i < rows * columns; ++i)
      block[i] = parameter.init.scale * factors.q(i / columns, i % columns);
  }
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
  if (kind == Init::Kind::orthogonal) orthogonalise(parameter, values);
  return drawn;
}

}  // namespace trainer::internal
