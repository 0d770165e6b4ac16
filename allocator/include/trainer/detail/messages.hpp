#pragma once

// For the project's own sources. No public header includes this one, so users never see these names.
#include <algorithm>
#include <span>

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

/// The value of an enum whose names these are, in order.
template <class Enum>
Enum parse_name(std::string_view what, std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "unknown ", what, " \"", name, "\"; use one of ", names);
  return static_cast<Enum>(found - names.begin());
}

}  // namespace trainer
