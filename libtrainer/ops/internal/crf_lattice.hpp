#pragma once

#include "internal/kernels.hpp"
#include "internal/log_space.hpp"

// The arithmetic of a linear-chain conditional random field, for both devices.
namespace trainer::internal {

/// The loss is the log of the summed weight of all paths, less that of the paths that agree with the
/// labels, and a gradient is the difference of two expectations likewise. So the same sums run twice, free
/// and *clamped*, and a step without a label needs nothing special.
struct CrfLattice {
  LossOperands loss;
  CrfOperands field;
  /// [batch, free or clamped, 2 directions, steps, tags]: the log weight of all paths from one end of the
  /// sequence up to and including that step and tag.
  double* cells;
  double* totals;  ///< [batch, free or clamped]

  constexpr int tags() const { return loss.width; }
  constexpr std::size_t cell_count() const { return 4 * loss.rows.count() * tags(); }
  constexpr std::int64_t row(int step, int sequence) const {
    return static_cast<std::int64_t>(step) * loss.rows.batch + sequence;
  }
  constexpr float score(int step, int sequence, int tag) const {
    return loss.output[row(step, sequence) * tags() + tag];
  }
  constexpr double* cells_at(int sequence, int clamped, int direction, int step) const {
    return cells + ((4 * std::int64_t{sequence} + 2 * clamped + direction) * loss.rows.steps + step) * tags();
  }

  /// Fills a cell of the n-th step, counted from where `direction` starts, given those of the step before.
  TRAINER_HOST_DEVICE void extend(int sequence, int clamped, int direction, int n, int tag) const {
    const int step = direction == 0 ? n : loss.rows.length(sequence) - 1 - n;
    const int label = field.labels[row(step, sequence)];
    double arrivals = (direction == 0 ? field.weights.start : field.weights.end)[tag];
    if (clamped != 0 && label >= 0 && label != tag) {
      arrivals = log_zero;
    } else if (n > 0) {
      const double* before = cells_at(sequence, clamped, direction, direction == 0 ? step - 1 : step + 1);
      arrivals = log_sum(tags(), [&](int other) {
        return before[other] +
               field.weights.transitions[direction == 0 ? other * tags() + tag : tag * tags() + other];
      });
    }
    cells_at(sequence, clamped, direction, step)[tag] = arrivals + score(step, sequence, tag);
  }

  /// Fills a total, given direction 0.
  TRAINER_HOST_DEVICE void close(int sequence, int clamped) const {
    double& total = totals[2 * sequence + clamped] = 0;
    if (loss.rows.length(sequence) == 0) return;
    const double* last = cells_at(sequence, clamped, 0, loss.rows.length(sequence) - 1);
    total = log_sum(tags(), [&](int tag) { return last[tag] + field.weights.end[tag]; });
  }

  TRAINER_HOST_DEVICE LossTerm term(int sequence) const {
    LossTerm sum{static_cast<float>(totals[2 * sequence] - totals[2 * sequence + 1]), 0, 0};
    for (int step = 0; step < loss.rows.length(sequence); ++step) {
      const int label = field.labels[row(step, sequence)];
      if (label >= 0) sum.count += 1;
      if (label >= 0 && label < tags()) sum.correct += field.best[row(step, sequence) * tags() + label];
    }
    return sum;
  }

  /// The loss's derivative by one score; 0 in the padding.
  TRAINER_HOST_DEVICE float score_slope(int step, int sequence, int tag) const {
    if (!loss.rows.is_real(step, sequence)) return 0;
    return share_between(sequence, step, tag, step, tag, -score(step, sequence, tag));
  }

  /// Weights are numbered through transitions, start and end.
  constexpr int weight_count() const { return tags() * (tags() + 2); }
  constexpr float& weight_gradient(int weight) const {
    const CrfWeights<float>& of = field.gradients;
    const int from = weight / tags();
    if (from < tags()) return of.transitions[weight];
    const int tag = weight % tags();
    return from == tags() ? of.start[tag] : of.end[tag];
  }

  /// One row's part of the loss's derivative by a weight.
  TRAINER_HOST_DEVICE float weight_slope(int step, int sequence, int weight) const {
    const int from = weight / tags();
    const int to = weight % tags();
    const int length = loss.rows.length(sequence);
    if (from >= tags())
      return step == (from == tags() ? 0 : length - 1) ? score_slope(step, sequence, to) : 0;
    if (step + 1 >= length) return 0;
    return share_between(sequence, step, from, step + 1, to, field.weights.transitions[weight]);
  }

 private:
  /// Free less clamped: the share of paths that reach one cell and go on from another.
  TRAINER_HOST_DEVICE float share_between(int sequence, int step, int tag, int next_step, int next_tag,
                                          float link) const {
    const auto share = [&](int clamped) {
      const double both =
          cells_at(sequence, clamped, 0, step)[tag] + cells_at(sequence, clamped, 1, next_step)[next_tag];
      return both == log_zero ? 0 : exp_of(both + link - totals[2 * sequence + clamped]);
    };
    return share(0) - share(1);
  }
};

/// The best allowed path. The first of equally good tags wins.
struct ViterbiLattice {
  op::Viterbi given;
  double* cells;          ///< [rows, tags]: the score of the best path up to and including that step and tag.
  std::int32_t* sources;  ///< [rows, tags]: its tag one step before.

  constexpr std::size_t cell_count() const { return given.rows.count() * given.tags; }
  constexpr std::int64_t index(int step, int sequence) const {
    return (static_cast<std::int64_t>(step) * given.rows.batch + sequence) * given.tags;
  }
  /// With all scores finite, every allowed path beats every other, even if the model has diverged.
  static constexpr double finite(float value) {
    constexpr float most = std::numeric_limits<float>::max();
    return value > most ? most : value >= -most ? value : -most;
  }

  constexpr void extend(int sequence, int step, int tag) const {
    const int tags = given.tags;
    const std::int64_t here = index(step, sequence) + tag;
    double best =
        step == 0 && given.allowed[tags * tags + tag] != 0 ? finite(given.weights.start[tag]) : log_zero;
    int source = 0;
    for (int from = 0; step > 0 && from < tags; ++from) {
      const int move = from * tags + tag;
      const double value = cells[index(step - 1, sequence) + from] + finite(given.weights.transitions[move]);
      if (given.allowed[move] == 0 || value <= best) continue;
      best = value;
      source = from;
    }
    cells[here] = best + finite(given.scores[here]);
    sources[here] = source;
  }

  /// Writes the ones of a sequence's path over zeros.
  constexpr void trace_back(int sequence) const {
    const int length = given.rows.length(sequence);
    if (length == 0) return;
    const auto whole = [&](int tag) {
      return cells[index(length - 1, sequence) + tag] + finite(given.weights.end[tag]);
    };
    int tag = 0;
    for (int other = 1; other < given.tags; ++other) tag = whole(other) > whole(tag) ? other : tag;
    for (int step = length - 1; step >= 0; --step) {
      given.best[index(step, sequence) + tag] = 1;
      tag = sources[index(step, sequence) + tag];
    }
  }
};

}  // namespace trainer::internal
