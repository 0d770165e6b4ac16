#pragma once

#include <cstdint>
#include <span>
#include <variant>

#include <trainer/precision.hpp>

#include "internal/arena.hpp"
#include "internal/random.hpp"
#include "internal/rows.hpp"
#include "internal/update.hpp"

namespace trainer::internal {

struct LinearOperands {
  Rows rows;
  int input;
  int output;
  Precision precision;
  const float* x;       ///< [rows, input]
  const float* weight;  ///< [output, input]
};

/// One row of a grid, with the length of its sequence.
struct Row {
  std::int64_t index;
  int step;
  int sequence;
  int length;

  constexpr bool is_real() const { return step < length; }
};

constexpr Row row_at(const Rows& rows, int index) {
  return {index, index / rows.batch, index % rows.batch, rows.length(index % rows.batch)};
}

/// Where the rows of a grid lie. The columns of a row are neighbours.
struct View {
  float* first;
  std::int64_t step_stride;
  std::int64_t sequence_stride;

  constexpr float* at(int step, int sequence) const {
    return first + step * step_stride + sequence * sequence_stride;
  }
  constexpr float* operator[](const Row& row) const { return at(row.step, row.sequence); }
  constexpr View from(std::int64_t column) const { return {first + column, step_stride, sequence_stride}; }
};

// Each is one of the functors in elementwise.hpp or row_functions.hpp.
struct ElementFunction;
struct Summand;
struct RowFunction;

/// `width` neighbouring columns of a matrix whose rows are `stride` apart.
template <class T>
struct Columns {
  T* first;
  std::int64_t stride;
};

/// to = from times the mask and the factor; its own backward pass. Unless reversed, the two may be the same.
struct RowCopy {
  Rows rows;
  int width;
  Columns<const float> from;
  Columns<float> to;
  DropoutMask mask{};
  const float* factor = nullptr;  ///< Null for 1.
  bool reversed = false;          ///< Turns each sequence round within its own length.
  bool add = false;               ///< to += that.
};

/// What every loss reads and writes.
struct LossOperands {
  Rows rows;
  int width;
  const float* output;  ///< [rows, width]
  LossTerm* terms;      ///< [rows], or [batch] for a loss over whole sequences; all written.
  float* gradient;      ///< [rows, width]: `*scale` times that of the summed loss; null if not wanted.
  const float* scale;   ///< Null if `gradient` is.
  const std::int32_t* target_lengths = nullptr;  ///< [batch], or null. A loss over rows stops at these too.

  constexpr bool has_target(const Row& row) const {
    return row.is_real() && (target_lengths == nullptr || row.step < target_lengths[row.sequence]);
  }
};

/// Label sequences with lengths of their own.
struct Transcripts {
  Rows rows;
  const std::int32_t* labels;  ///< [rows]
};

/// A conditional random field's parameters, or their gradients.
template <class T>
struct CrfWeights {
  T* transitions;  ///< [from, to]
  T* start;        ///< [tags]
  T* end;          ///< [tags]
};

struct CrfOperands {
  const std::int32_t* labels;  ///< [rows]. A negative one is any tag; one too large gives no finite loss.
  const float* best;           ///< [rows, tags]: the one-hot path that counts as the prediction.
  CrfWeights<const float> weights;
  CrfWeights<float> gradients;  ///< Scaled as the output's; all null if not wanted.
};

/// What a backend computes. Pointers are to the device's memory, and those that come from a caller's tensor
/// may be aligned to only 4 bytes.
///
/// Each operation ignores what the padding of its inputs holds, writes zeros to the padding of its
/// outputs, adds to gradients of parameters and overwrites all else, gives the same bits on each run, and
/// follows Arena's rules for planning.
namespace op {

/// y [rows, width] = function(row, column), which may read the element that it replaces, but no other of y.
struct Map {
  Rows rows;
  int width;
  const ElementFunction& function;
  View y;
};

/// y [batch, width] = the sum, or the mean, of summand(row, column) over real steps; zeros if there are none.
struct SumSteps {
  Rows rows;
  int width;
  const Summand& summand;
  bool mean;
  float* y;
};

/// Calls function(team, row, width) for each row, in any order. The padding is the function's affair.
struct ForRows {
  Rows rows;
  int width;
  const RowFunction& function;
};

/// In any order: a device on which every launch counts does them all at once.
using Copy = std::span<const RowCopy>;

/// y [rows, output] = x weight' + bias.
struct Linear {
  LinearOperands operands;
  const float* bias;
  float* y;
};

/// dx may be null, and so may dweight and dbias together.
struct LinearBackward {
  LinearOperands operands;
  const float* dy;
  float *dx, *dweight, *dbias;
};

/// The backward pass of LookUp. An id outside [0, symbols) adds nothing.
struct EmbedBackward {
  Rows rows;
  int symbols;
  int width;
  const std::int32_t* ids;
  const float* dy;
  float* dtable;
  float* rows_in_use;  ///< [symbols], or null. It gets a 1 for each row that is added to.
};

/// Of the softmax. The first of equal scores is the prediction.
struct CrossEntropy {
  LossOperands operands;
  const std::int32_t*
      labels;  ///< [rows]. A negative one is no target, and one from `width` up gives a NaN loss.
  const float* class_weights;  ///< [width], or null. They weigh a row's loss, count and correct.
};

/// Class 0 is the blank. A label out of range gives a NaN loss, and a sequence too short for its transcript
/// is no target.
struct Ctc {
  LossOperands operands;
  Transcripts transcripts;
};

struct Crf {
  LossOperands operands;
  CrfOperands field;
};

struct Viterbi {
  Rows rows;
  int tags;
  const float* scores;  ///< [rows, tags]
  CrfWeights<const float> weights;
  const std::int32_t* allowed;  ///< [from, to], and one more row for the start: 0 forbids that move.
  float* best;                  ///< [rows, tags]: 1 along the best allowed path, and 0 elsewhere.
};

/// Adds them to the totals.
struct AddTerms {
  const LossTerm* terms;
  std::int64_t count;
  LossTotals* totals;
};

/// A backend specialises its function execute() for each of these, or fails to link.
using Any = std::variant<Map, SumSteps, ForRows, Copy, Linear, LinearBackward, EmbedBackward, CrossEntropy,
                         Ctc, Crf, Viterbi, AddTerms, Update>;

}  // namespace op

}  // namespace trainer::internal
