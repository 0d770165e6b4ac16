#pragma once

#include <string>

#include <trainer/context.hpp>

#include "bench/shapes.hpp"

namespace trainer::bench {

struct CudnnTiming {
  double ms;
  Precision precision;
  std::string algorithm;
};

/// The fastest training pass that cuDNN alone gives, over its algorithms and precisions: forward and both
/// gradients, on operands that have the precision already, replayed as a graph on the context's stream and
/// timed with events.
CudnnTiming time_best_cudnn(const Context& context, const Workload& workload);

}  // namespace trainer::bench
