#pragma once

// For the project's own sources. No public header includes this one, so users never see these names.
#include <trainer/detail/concat.hpp>
#include <trainer/error.hpp>

namespace trainer {

using detail::concat;

/// Unless the condition holds, throws with the message that concat() makes of the parts.
template <class Failure = InvalidArgument>
void require(const auto& condition, const auto&... parts) {
  if (!condition) throw Failure(detail::join({parts...}));
}

void require_range(const auto& name, const auto& value, const auto& lowest, const auto& highest) {
  require(value >= lowest && value <= highest, name, " must be from ", lowest, " to ", highest, ", not ",
          value);
}

}  // namespace trainer
