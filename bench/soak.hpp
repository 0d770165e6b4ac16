#pragma once

#include <functional>
#include <span>

#include <trainer/memory.hpp>

#include "bench/outcome.hpp"
#include "bench/shapes.hpp"

namespace trainer::bench {

struct SoakOptions {
  ShapeOptions shape;  ///< By default `headline` on a GPU and `sensor` on the CPU.
  int epochs = 1000;   ///< One training step each.
  std::string csv;     ///< Where to write the samples, if anywhere.
  std::string svg;
  bool memory_report = false;
  std::function<void(const Context&, int epoch)> after_step;
};

struct SoakSample {
  int epoch = 0;
  double seconds = 0;
  MemoryUsage usage;
};

/// Trains on generated batches from the host, with Adam. It fails if, after the first tenth of the run, the
/// host grows by more than 1 MiB, the device grows at all, or memory is taken from the driver.
Outcome soak(const ContextOptions& machine, const SoakOptions& options);

std::string samples_as_csv(std::span<const SoakSample> samples);
/// A panel for each figure, with a line where the warm-up ends.
std::string samples_as_svg(std::span<const SoakSample> samples, int warm_up, const std::string& title);

}  // namespace trainer::bench
