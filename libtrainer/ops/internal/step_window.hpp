#pragma once

#include <cstdint>

#include "internal/rows.hpp"

namespace trainer::internal {

/// Neighbouring steps of a batch as a batch of their own, in the order in which one direction takes them.
/// Reversed, each sequence is turned round within the part of its length that lies in the window, so the
/// padding still comes last.
struct StepWindow {
  Rows whole;
  int first;
  int steps;
  bool reversed;
  const std::int32_t* resets;  ///< [whole], as in RecurrentForward; may be null.

  constexpr int length(int sequence) const {
    const int rest = whole.length(sequence) - first;
    return rest < 0 ? 0 : rest > steps ? steps : rest;
  }

  /// Whether the state that enters the window's `step` is zeros.
  constexpr bool resets_at(int step, int sequence) const {
    if (resets == nullptr || step >= length(sequence)) return false;
    // A reset stands before its step, so the reverse direction meets it on leaving that step.
    const std::int64_t time = first + (reversed ? length(sequence) - step : step);
    return time < whole.length(sequence) && resets[time * whole.batch + sequence] != 0;
  }
};

}  // namespace trainer::internal
