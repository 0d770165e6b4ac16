#pragma once

#include <string>

#include "bench/outcome.hpp"

namespace trainer::bench {

/// Examines the driver and the libraries, each in a fresh process; or with `library`, that file instead.
Outcome doctor(const ContextOptions& machine, const std::string& library);

/// Compares each engine and precision on the GPU with the CPU, and times it. The text is a table in Markdown.
Outcome check_engines(ContextOptions machine);

}  // namespace trainer::bench
