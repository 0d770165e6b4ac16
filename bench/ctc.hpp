#pragma once

#include <trainer/context.hpp>

#include "bench/outcome.hpp"

namespace trainer::bench {

/// Times the CTC loss and its gradient, from raw scores, on the shape `speech`. ctc_torch.py does the same.
Outcome time_ctc(const ContextOptions& machine);

}  // namespace trainer::bench
