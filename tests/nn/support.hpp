#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>
#include <vector>

#include <trainer/model.hpp>

#include "internal/layer_description.hpp"
#include "support/contexts.hpp"

namespace test {

inline trainer::Context cpu() { return trainer::Context({.device = "cpu"}); }

inline trainer::Tensor noise(const trainer::Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  trainer::Tensor tensor(shape);
  for (float& value : tensor.values()) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return tensor;
}

inline trainer::Tensor ids(const trainer::Shape& shape, const std::vector<std::int32_t>& values) {
  return {shape, values};
}

/// From a list of layers as a model file has it.
inline trainer::Model model_of(const trainer::Context& context, std::string_view layers) {
  trainer::Model model(context);
  for (const auto& layer : trainer::detail::Json::parse(layers).items())
    trainer::internal::add_layer(layer, model.layers());
  return model;
}

inline std::vector<float> joined(const trainer::Context& context,
                                 const std::vector<trainer::NamedTensor>& tensors) {
  std::vector<float> all;
  for (const trainer::NamedTensor& named : tensors) {
    const trainer::Tensor copy = context.download(named.tensor);
    all.insert(all.end(), copy.values().begin(), copy.values().end());
  }
  return all;
}

inline std::vector<float> weights(const trainer::Model& model) {
  return joined(model.context(), model.parameters());
}

/// Whether they agree to rounding; NaN doesn't.
inline bool near(std::span<const float> a, std::span<const float> b, float tolerance = 2e-6F) {
  return std::ranges::equal(a, b, [=](float x, float y) { return std::abs(x - y) < tolerance; });
}

}  // namespace test
