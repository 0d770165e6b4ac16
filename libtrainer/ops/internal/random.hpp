#pragma once

#include <cstdint>

// Counter-based random numbers. A value depends only on its coordinates, so both devices, any split of a
// batch and a resumed run draw the same ones. All is constexpr, which makes it device code too.
namespace trainer::internal {

/// Folds one more coordinate into a key (the SplitMix64 finaliser).
constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t coordinate) {
  std::uint64_t z = key + (coordinate + 1) * 0x9E3779B97F4A7C15ULL;
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EBULL;
  return z ^ (z >> 31U);
}

/// Uniform bits for one element of a row, in 32-bit arithmetic so that a loop over them vectorises.
constexpr std::uint32_t random_bits(std::uint64_t row_key, std::uint32_t index) {
  std::uint32_t z = static_cast<std::uint32_t>(row_key) + index * 0x9E3779B9U;
  z = (z ^ (z >> 16U)) * 0x7FEB352DU + static_cast<std::uint32_t>(row_key >> 32U);
  z = (z ^ (z >> 15U)) * 0x846CA68BU;
  return z ^ (z >> 16U);
}

/// What changes from one run of a graph to the next. It lies in device memory, so no graph freezes it.
struct StepInputs {
  std::uint64_t key;            ///< The model's seed mixed with the step's number.
  std::int32_t first_sequence;  ///< Where this part starts in the whole batch.
  float rate;                   ///< The learning rate.
};

/// Which elements dropout keeps. Forward and backward compute it anew; it is never stored.
struct DropoutMask {
  enum class Scope : std::int32_t {
    step,      ///< Drawn anew for each time step.
    sequence,  ///< One for all steps of a sequence.
    weights,   ///< Rows are not sequences, so all parts of a batch draw the same.
  };

  const StepInputs* inputs = nullptr;
  std::uint64_t site = 0;  ///< Tells the masks of one step apart.
  float rate = 0;          ///< The share dropped; 0 for no dropout.
  Scope scope = Scope::step;
  int first_step = 0;  ///< Where step 0 lies in the whole sequence, for work on a part of its steps.

  /// The mask of the n-th place within the same layer.
  constexpr DropoutMask at(int place) const { return {inputs, mix(site, place), rate, scope, first_step}; }

  constexpr std::uint64_t row_key(int step, int sequence) const {
    const std::uint64_t row = scope == Scope::weights ? sequence : inputs->first_sequence + sequence;
    const std::uint64_t time = scope == Scope::sequence ? 0 : first_step + step;
    return mix(inputs->key ^ site, row << 32U | time);
  }

  /// What to multiply a feature of that row by: 0 or 1 / (1 - rate).
  constexpr float factor(std::uint64_t key, int feature) const {
    const auto threshold = static_cast<std::uint32_t>(rate * 16777216.0F);
    return random_bits(key, feature) >> 8U >= threshold ? 1 / (1 - rate) : 0.0F;
  }
};

}  // namespace trainer::internal
