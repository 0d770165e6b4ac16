#pragma once

#include <cstdint>

namespace trainer::internal {

/// The most rows of one grid. Kernels count rows in an int, and may round them up to whole blocks.
inline constexpr int max_grid_rows = 1 << 30;

/// The grid of a padded batch: row `step * batch + sequence` is real if step < length(sequence).
struct Rows {
  int steps = 0;                          ///< At least 1.
  int batch = 0;                          ///< At least 1.
  const std::int32_t* lengths = nullptr;  ///< [batch] in the device's memory; null if all are full.

  constexpr std::int64_t count() const { return static_cast<std::int64_t>(steps) * batch; }
  /// Clamped, because the host can't check lengths that arrive in device memory.
  constexpr int length(int sequence) const {
    const int given = lengths == nullptr ? steps : lengths[sequence];
    return given < 0 ? 0 : given > steps ? steps : given;
  }
  constexpr bool is_real(int step, int sequence) const { return step < length(sequence); }
};

}  // namespace trainer::internal
