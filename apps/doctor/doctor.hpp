#pragma once

#include <string>

#include "bench/outcome.hpp"

namespace trainer::bench {

/// Examines the driver and the libraries, each in a fresh process; or with `library`, that file instead.
Outcome doctor(const ContextOptions& machine, const std::string& library);

}  // namespace trainer::bench
