#pragma once

#include <iosfwd>

#include <trainer/context.hpp>
#include <trainer/detail/json.hpp>

#include "bench/shapes.hpp"

namespace trainer::bench {

/// One row of the table below, with the context's engine and precision.
detail::Json time_pass(const Context& context, const Workload& workload, bool ragged = false,
                       bool whole_step = false);

/// Times forward and backward of each workload on each engine that the options leave open, and with
/// `whole_step` a training step with Adam as well. Rows go to `table`, unless it is null, as they finish.
detail::Json time_recurrent_passes(const ContextOptions& machine, const ShapeOptions& shapes, bool whole_step,
                                   std::ostream* table);

}  // namespace trainer::bench
