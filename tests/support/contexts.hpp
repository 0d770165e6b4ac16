#pragma once

#include <optional>

#include <trainer/context.hpp>

#include "support/test.hpp"

namespace test {

/// A context on the GPU; without one, skips the case, which then returns.
inline std::optional<trainer::Context> gpu_context(trainer::ContextOptions options = {}) {
  options.device = "cuda";
  try {
    return trainer::Context(options);
  } catch (const trainer::Unavailable& missing) {
    skip_without_gpu(missing.what());
    return std::nullopt;
  }
}

}  // namespace test
