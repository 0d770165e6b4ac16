#pragma once

#include "bench/outcome.hpp"

namespace trainer::bench {

/// Times a cached allocation and its free beside the device's own allocators, or on the CPU beside malloc.
Outcome time_allocator(const ContextOptions& machine);

/// Measures what many streams and threads cost in handles, and what contexts that come and go leave behind.
/// It fails if the first cost more than the cap's worth, or the second leave anything.
Outcome measure_handles(const ContextOptions& machine);

/// The N of "cuda:N".
inline std::string ordinal_of(const Context& context) {
  return context.device().substr(context.device().find(':') + 1);
}

}  // namespace trainer::bench
