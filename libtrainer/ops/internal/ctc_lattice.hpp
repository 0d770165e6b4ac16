#pragma once

#include "internal/kernels.hpp"
#include "internal/log_space.hpp"

namespace trainer::internal {

/// The arithmetic of connectionist temporal classification (Graves and others, 2006), for both devices.
///
/// A transcript of n labels has 2n + 1 states: a blank, the first label, a blank, and so on. A cell holds
/// the log of the summed weight of all paths from one end of the sequence up to and including that step and
/// state. Raw scores serve as weights, since a step's softmax divides all paths alike.
struct CtcLattice {
  static constexpr int blank = 0;

  LossOperands loss;
  Transcripts transcripts;
  double* cells;        ///< [batch, 2 directions, steps, max_states()]
  double* normalizers;  ///< [rows]: the log of each real row's sum of exponentials.

  constexpr int max_states() const { return 2 * transcripts.rows.steps + 1; }
  constexpr std::size_t cell_count() const { return 2 * loss.rows.count() * max_states(); }
  constexpr int states(int sequence) const { return 2 * transcripts.rows.length(sequence) + 1; }
  constexpr std::int64_t row(int step, int sequence) const {
    return static_cast<std::int64_t>(step) * loss.rows.batch + sequence;
  }
  constexpr double* cells_at(int sequence, int direction, int step) const {
    return cells + ((2 * std::int64_t{sequence} + direction) * loss.rows.steps + step) * max_states();
  }
  /// The class of a state; -1 for a label out of range.
  constexpr int label(int sequence, int state) const {
    if (state % 2 == 0) return blank;
    const int given = transcripts.labels[row(state / 2, sequence)];
    return given > blank && given < loss.width ? given : -1;
  }
  constexpr float score(int step, int sequence, int label) const {
    return label < 0 ? std::numeric_limits<float>::quiet_NaN()
                     : loss.output[row(step, sequence) * loss.width + label];
  }

  /// Fills the cell of the n-th step and i-th state, both counted from where `direction` starts, given the
  /// cells of the step before.
  TRAINER_HOST_DEVICE void extend(int sequence, int direction, int n, int i) const {
    const int step = direction == 0 ? n : loss.rows.length(sequence) - 1 - n;
    const int state = direction == 0 ? i : states(sequence) - 1 - i;
    const int back = direction == 0 ? -1 : 1;
    const int own = label(sequence, state);
    const float emission = score(step, sequence, own);
    double arrivals = i < 2 ? 0 : log_zero;
    if (n > 0) {
      const double* before = cells_at(sequence, direction, step + back) + state;
      const bool may_skip_blank = i >= 2 && label(sequence, state + 2 * back) != own;
      arrivals =
          log_add(*before, i >= 1 ? before[back] : log_zero, may_skip_blank ? before[2 * back] : log_zero);
    }
    cells_at(sequence, direction, step)[state] = arrivals + emission;
  }

  /// Of all paths that spell the transcript; log_zero if there is none. Needs direction 0 alone.
  TRAINER_HOST_DEVICE double log_total(int sequence) const {
    if (loss.rows.length(sequence) == 0) return log_zero;
    const double* last = cells_at(sequence, 0, loss.rows.length(sequence) - 1) + states(sequence) - 1;
    return log_add(*last, states(sequence) > 1 ? last[-1] : log_zero, log_zero);
  }

  /// The share of those paths that go through this step and state.
  TRAINER_HOST_DEVICE float occupancy(int sequence, int step, int state, double total) const {
    const double both = cells_at(sequence, 0, step)[state] + cells_at(sequence, 1, step)[state];
    return both == log_zero ? 0 : exp_of(both - score(step, sequence, label(sequence, state)) - total);
  }

  constexpr LossTerm term(int sequence, double sum_of_normalizers, double total) const {
    if (total == log_zero) return {};
    const int labels = transcripts.rows.length(sequence);
    return {static_cast<float>(sum_of_normalizers - total), static_cast<float>(labels > 0 ? labels : 1), 0};
  }
};

}  // namespace trainer::internal
