#pragma once

#include <cmath>
#include <vector>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

namespace test {

inline trainer::Trainer small_trainer(const trainer::Context& context, int hidden = 32) {
  trainer::Model model(context, {.seed = 3});
  model.add<trainer::Lstm>(
      {.input = 8, .hidden = hidden, .layers = 2, .bidirectional = true, .dropout = 0.1F});
  model.add<trainer::Linear>({.input = 2 * hidden, .output = 4});
  return {model, trainer::CrossEntropy{}, trainer::Adam{}};
}

inline trainer::Batch small_batch(int steps, int size = 8) {
  trainer::Tensor values({steps, size, 8}), labels({steps, size}, trainer::DType::int32);
  trainer::Tensor lengths({size}, trainer::DType::int32);
  for (std::size_t i = 0; i < values.size(); ++i) values.data()[i] = std::sin(static_cast<float>(i));
  for (int i = 0; i < steps * size; ++i) labels.data<int>()[i] = i % 4;
  for (int i = 0; i < size; ++i) lengths.data<int>()[i] = steps - i % (steps / 2 + 1);
  return {{values, lengths}, {labels, lengths}};
}

inline std::vector<float> weights_of(const trainer::Trainer& training) {
  std::vector<float> all;
  for (const auto& [name, tensor] : training.model().parameters()) {
    const trainer::Tensor copy = training.model().context().download(tensor);
    all.insert(all.end(), copy.data(), copy.data() + copy.size());
  }
  return all;
}

/// The weights after a few steps on batches of differing lengths.
inline std::vector<float> train_briefly(const trainer::Context& context, int steps = 6) {
  trainer::Trainer training = small_trainer(context);
  for (int step = 0; step < steps; ++step) training.step(small_batch(10 + step % 2 * 30));
  return weights_of(training);
}

}  // namespace test
