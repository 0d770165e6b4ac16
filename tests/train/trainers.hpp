#pragma once

#include <vector>

#include <trainer/training.hpp>

namespace test {

inline trainer::Context cpu() { return trainer::Context({.device = "cpu", .threads = 1}); }

inline std::vector<float> weights_of(const trainer::Trainer& trainer) {
  std::vector<float> all;
  for (const trainer::NamedTensor& parameter : trainer.model().parameters()) {
    const trainer::Tensor host = trainer.model().context().download(parameter.tensor);
    all.insert(all.end(), host.values().begin(), host.values().end());
  }
  return all;
}

}  // namespace test
