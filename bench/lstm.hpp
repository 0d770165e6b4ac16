#pragma once

#include <iosfwd>

#include <trainer/context.hpp>
#include <trainer/detail/json.hpp>

#include "bench/shapes.hpp"

namespace trainer::bench {

/// Times forward and backward of each workload on each engine that the options leave open, and with
/// `whole_step` a training step with Adam as well. Rows go to `table`, unless it is null, as they finish.
detail::Json time_recurrent_passes(const ContextOptions& machine, const ShapeOptions& shapes, bool whole_step,
                                   std::ostream* table);

}  // namespace trainer::bench
