#pragma once

// What op::ForRows can compute, written once for host and device. A functor is called for every row,
// padding included, by all of a team: a warp on the GPU, and one thread on the CPU. To add one, write it and
// list it at the end of this file.
#include <cmath>
#include <variant>

#include "internal/kernels.hpp"
#include "internal/pointwise_losses.hpp"
#include "internal/step_window.hpp"

namespace trainer::internal {

/// The team of one thread.
struct Alone {
  using Sum = double;

  /// Shares out the calls visit(0) to visit(count - 1), in the same way each time.
  void each(int count, const auto& visit) const {
    for (int i = 0; i < count; ++i) visit(i);
  }
  /// Gives every member the sum of what all of them pass.
  float sum(Sum own) const { return static_cast<float>(own); }
  float max(float own) const { return own; }
  /// True for one member.
  bool leads() const { return true; }
};

/// The inverse of LoadState.
struct StoreState {
  View state;
  View carried;
  const StepInputs* inputs;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    float* to = carried.at(row.step, inputs->first_sequence + row.sequence);
    team.each(width, [&](int column) { to[column] = state[row][column]; });
  }
};

/// y [rows, width] from table [symbols, width]. An id outside it gives NaN.
struct LookUp {
  const std::int32_t* ids;
  int symbols;
  const float* table;
  float* y;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    const std::int64_t id = row.is_real() ? ids[row.index] : -1;
    float* to = y + row.index * width;
    if (id < 0 || id >= symbols) return team.each(width, [&](int i) { to[i] = row.is_real() ? NAN : 0; });
    team.each(width, [&](int i) { to[i] = table[id * width + i]; });
  }
};

/// Called for the window's rows, or without resets for those of one step.
struct CutWindow {
  StepWindow window;
  std::int32_t* lengths;  ///< [batch]
  std::int32_t* resets;   ///< [rows], or null.

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int /*width*/) const {
    if (team.leads() && row.step == 0) lengths[row.sequence] = window.length(row.sequence);
    if (team.leads() && resets != nullptr) resets[row.index] = window.resets_at(row.step, row.sequence);
  }
};

/// Makes a sequence of each row's letters, which end at a negative id or the last column.
struct UnfoldSpelling {
  const std::int32_t* spellings;  ///< [rows, letters]
  std::int64_t rows;
  std::int32_t* ids;      ///< [letters, rows]
  std::int32_t* lengths;  ///< [rows]; 0 for a padding row.

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int letters) const {
    const std::int32_t* word = spellings + row.index * letters;
    int length = 0;
    while (row.is_real() && length < letters && word[length] >= 0) ++length;
    if (team.leads()) lengths[row.index] = length;
    team.each(letters,
              [&](int letter) { ids[letter * rows + row.index] = letter < length ? word[letter] : 0; });
  }
};

/// Labels [rows] with -1 past their own lengths.
struct OwnLabels {
  const std::int32_t* labels;
  std::int32_t* masked;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int /*width*/) const {
    if (team.leads()) masked[row.index] = row.is_real() ? labels[row.index] : -1;
  }
};

/// How a convolution meets its input: tap k of output step t reads step t * stride + k * dilation - before.
struct Taps {
  int count = 1;
  int stride = 1;
  int dilation = 1;
  int before = 0;  ///< Steps of zeros before a sequence,
  int after = 0;   ///< and after it.

  constexpr int span() const { return (count - 1) * dilation + 1; }
  constexpr int output_length(int length) const {
    const int room = length + before + after - span();
    return length == 0 || room < 0 ? 0 : room / stride + 1;
  }
};

/// Called for the rows {1, batch}.
struct OutputLengths {
  Rows input;
  Taps taps;
  std::int32_t* lengths;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int /*width*/) const {
    if (team.leads()) lengths[row.sequence] = taps.output_length(input.length(row.sequence));
  }
};

/// im2col: for each real row of the output, all that it reads, as [features, taps].
struct UnfoldTaps {
  View x;
  Rows input;
  Taps taps;
  View columns;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int features) const {
    for (int tap = 0; tap < taps.count && row.is_real(); ++tap) {
      const int step = row.step * taps.stride + tap * taps.dilation - taps.before;
      const float* from = step >= 0 && input.is_real(step, row.sequence) ? x.at(step, row.sequence) : nullptr;
      float* to = columns[row] + tap;
      team.each(features,
                [&](int feature) { to[feature * taps.count] = from != nullptr ? from[feature] : 0; });
    }
  }
};

/// col2im: for each row of the input, the sum over the taps that read it.
struct FoldTaps {
  View columns;
  Taps taps;
  View dx;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int features) const {
    float* to = dx[row];
    team.each(features, [&](int feature) { to[feature] = 0; });
    for (int tap = 0; tap < taps.count && row.is_real(); ++tap) {
      const int start = row.step + taps.before - tap * taps.dilation;
      if (start < 0 || start % taps.stride != 0 || start / taps.stride >= taps.output_length(row.length))
        continue;
      const float* from = columns.at(start / taps.stride, row.sequence) + tap;
      team.each(features, [&](int feature) { to[feature] += from[feature * taps.count]; });
    }
  }
};

/// The sum of term(0) to term(count - 1), for every member.
template <class Team, class Term>
TRAINER_HOST_DEVICE float sum_of(Team team, int count, const Term& term) {
  typename Team::Sum own = 0;
  team.each(count, [&](int i) { own += term(i); });
  return team.sum(own);
}

/// Layer normalisation.
struct Normalise {
  View x;
  const float* weight;
  const float* bias;
  float epsilon;
  View y;
  float* moments;  ///< [rows, 2]: the mean, and one over the deviation. Null if not wanted.

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    const float* in = x[row];
    float* out = y[row];
    if (!row.is_real()) return team.each(width, [&](int i) { out[i] = 0; });
    const float mean = sum_of(team, width, [&](int i) { return in[i]; }) / width;
    const float variance =
        sum_of(team, width, [&](int i) { return (in[i] - mean) * (in[i] - mean); }) / width;
    const float factor = 1 / std::sqrt(variance + epsilon);
    team.each(width, [&](int i) { out[i] = (in[i] - mean) * factor * weight[i] + bias[i]; });
    if (moments != nullptr && team.leads())
      moments[2 * row.index] = mean, moments[2 * row.index + 1] = factor;
  }
};

struct NormaliseGradient {
  View x;
  View dy;
  const float* weight;
  const float* moments;
  View dx;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    float* out = dx[row];
    if (!row.is_real()) return team.each(width, [&](int i) { out[i] = 0; });
    const float mean = moments[2 * row.index], factor = moments[2 * row.index + 1];
    const auto normal = [&](int i) { return (x[row][i] - mean) * factor; };
    const auto gradient = [&](int i) { return dy[row][i] * weight[i]; };
    const float shift = sum_of(team, width, gradient) / width;
    const float along = sum_of(team, width, [&](int i) { return gradient(i) * normal(i); }) / width;
    team.each(width, [&](int i) { out[i] = factor * (gradient(i) - shift - normal(i) * along); });
  }
};

/// scores [rows] = each real row times the query.
struct ScoreRows {
  View x;
  const float* query;
  float* scores;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    const float score = sum_of(team, row.is_real() ? width : 0, [&](int i) { return x[row][i] * query[i]; });
    if (team.leads()) scores[row.index] = score;
  }
};

/// The softmax of scores [steps, batch] over each sequence's real steps, in place. Called for the rows {1,
/// batch}.
struct SoftmaxOverSteps {
  Rows rows;
  float* scores;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int /*steps*/) const {
    const int length = rows.length(row.sequence);
    const auto score = [&](int step) -> float& {
      return scores[std::int64_t{step} * rows.batch + row.sequence];
    };
    float largest = -INFINITY;
    team.each(length, [&](int step) { largest = score(step) > largest ? score(step) : largest; });
    largest = team.max(largest);
    const float total =
        sum_of(team, length, [&](int step) { return score(step) = std::exp(score(step) - largest); });
    team.each(length, [&](int step) { score(step) /= total; });
  }
};

/// Of y = the sum over steps of softmax(x . query) x: the gradients of x, and of the scores [rows].
struct AttentionGradient {
  View x;
  View y;
  View dy;
  const float* query;
  const float* shares;
  View dx;
  float* dscores;

  template <class Team>
  TRAINER_HOST_DEVICE void operator()(Team team, const Row& row, int width) const {
    float* out = dx[row];
    if (!row.is_real()) return team.each(width, [&](int i) { out[i] = 0; });
    const float *pooled = y.at(0, row.sequence), *above = dy.at(0, row.sequence), share = shares[row.index];
    const float dscore =
        share * sum_of(team, width, [&](int i) { return above[i] * (x[row][i] - pooled[i]); });
    team.each(width, [&](int i) { out[i] = share * above[i] + dscore * query[i]; });
    if (team.leads()) dscores[row.index] = dscore;
  }
};

template <class... Penalties>
using RowFunctions = std::variant<StoreState, LookUp, CutWindow, UnfoldSpelling, OwnLabels, OutputLengths,
                                  UnfoldTaps, FoldTaps, Normalise, NormaliseGradient, ScoreRows,
                                  SoftmaxOverSteps, AttentionGradient, PointwiseLoss<Penalties>...>;

struct RowFunction {
  RowFunctions<SquaredError, AbsoluteError, Huber, LogisticError, Pinball, SignalError> chosen;
};

}  // namespace trainer::internal
