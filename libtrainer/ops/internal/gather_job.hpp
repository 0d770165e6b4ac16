#pragma once

#include <bit>
#include <cstdint>

#include "internal/random.hpp"

// What gathering a batch computes, written once for both devices. No product feeds a sum, so a compiler's
// fused multiply-add can't make them differ.
namespace trainer::internal {

/// Fills `width` neighbouring columns of a batch's tensor from one table. Elements travel as their bits.
struct GatherJob {
  struct Span {
    std::int64_t first;
    std::int32_t count;
    std::int32_t lead;
  };

  const std::uint32_t* table;  ///< The first column that is read.
  std::int64_t table_width;

  /// With neither of these two, sequence b reads row b.
  const Span* spans;         ///< [batch]
  const std::int32_t* rows;  ///< [steps, batch]
  std::int64_t row_stride;
  std::int64_t row_offset;
  bool repeats_first;

  bool one_hot;  ///< Whether the columns stand for the values of one id.
  std::uint32_t fill;
  const float* offsets;   ///< [batch, width], or null.
  const float* divisors;  ///< Likewise.
  double noise_width;
  std::uint64_t noise_key;
  std::uint64_t first_draw;  ///< That of this job's first column, at step 0 of the batch's sequence 0.

  int steps;
  int batch;
  int features;  ///< Of the whole tensor.
  int width;
  int first;  ///< The sequences to write are `count` from here on.
  int count;
  std::uint32_t* to;
  std::int64_t step_stride;
  std::int64_t sequence_stride;

  constexpr bool only_copies() const {
    return !one_hot && offsets == nullptr && divisors == nullptr && noise_width == 0;
  }

  /// Negative for a step without a row.
  constexpr std::int64_t row(int step, int sequence) const {
    if (rows != nullptr) {
      const std::int64_t chosen = rows[std::int64_t{step} * batch + sequence];
      return chosen < 0 ? -1 : chosen + row_offset;
    }
    if (spans == nullptr) return sequence;
    const Span span = spans[sequence];
    const int place = repeats_first && step < span.lead ? 0 : step - span.lead;
    return place < 0 || place >= span.count ? -1 : span.first + place * row_stride + row_offset;
  }

  constexpr std::uint32_t* destination(int step, int sequence) const {
    return to + step * step_stride + (sequence - first) * sequence_stride;
  }

  /// A column's element, given what the table holds for it: the value in that column, or the id.
  constexpr std::uint32_t element(std::uint32_t stored, int step, int sequence, int column) const {
    float value = one_hot ? static_cast<float>(stored == static_cast<std::uint32_t>(column))
                          : std::bit_cast<float>(stored);
    const std::int64_t own = std::int64_t{sequence} * width + column;
    if (offsets != nullptr) value -= offsets[own];
    if (divisors != nullptr) value /= divisors[own];
    if (noise_width != 0) {
      const std::uint64_t draw = first_draw + (std::int64_t{step} * batch + sequence) * features + column;
      constexpr std::int64_t half = std::int64_t{1} << 52;
      const auto centred = static_cast<std::int64_t>(mix(noise_key, draw) >> 11U) - half;
      value += static_cast<float>(noise_width * (static_cast<double>(centred) * 0x1p-53));
    }
    return std::bit_cast<std::uint32_t>(value);
  }
};

}  // namespace trainer::internal
