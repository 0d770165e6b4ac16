#pragma once

#include <trainer/context.hpp>

#include "bench/outcome.hpp"
#include "bench/shape_options.hpp"

namespace trainer::bench {

/// Times a classifier's training step on one batch that stays on the device, and through fit on an
/// InMemoryDataset. On a GPU, fit runs with its data there and with its data kept on the host.
Outcome time_fit(const ContextOptions& machine, const ShapeOptions& shapes);

}  // namespace trainer::bench
