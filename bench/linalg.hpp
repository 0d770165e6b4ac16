#pragma once

#include <iosfwd>

#include <trainer/context.hpp>
#include <trainer/detail/json.hpp>

#include "bench/linalg_options.hpp"

namespace trainer::bench {

/// Times each operation on square matrices of each size: on the CPU, on the GPU, and where a warm `auto`
/// puts it, with operands on the host and on the device. Rows go to `table`, unless it is null.
detail::Json time_linalg(const ContextOptions& machine, LinalgOptions options, std::ostream* table);

}  // namespace trainer::bench
