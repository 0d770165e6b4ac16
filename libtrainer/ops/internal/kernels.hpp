#pragma once

#include <cstdint>
#include <span>

#include <trainer/precision.hpp>

#include "internal/arena.hpp"
#include "internal/random.hpp"
#include "internal/rows.hpp"
#include "internal/step_window.hpp"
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

struct EmbeddingOperands {
  Rows rows;
  int symbols;
  int width;
  const std::int32_t* ids;       ///< [rows]. One outside [0, symbols) gives NaN forward and nothing backward.
  float* rows_in_use = nullptr;  ///< [symbols], or null. Backward writes 1 for each row that it adds to.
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

/// A weight matrix [rows, width] on its way through dropout, or its gradient on the way back.
struct DroppedMatrix {
  int rows;
  int width;
  DropoutMask mask;
  float* from;
  float* to;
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

struct ViterbiOperands {
  Rows rows;
  int tags;
  const float* scores;  ///< [rows, tags]
  CrfWeights<const float> weights;
  const std::int32_t* allowed;  ///< [from, to], and one more row for the start: 0 forbids that move.
  float* best;                  ///< [rows, tags]: 1 along the best allowed path, and 0 elsewhere.
};

/// The operations of a step, queued in order on the context's stream. Pointers are to the device's memory,
/// and those that come from a caller's tensor may be aligned to only 4 bytes.
///
/// Each operation ignores what the padding of its inputs holds, writes zeros to the padding of its
/// outputs, adds to gradients of parameters and overwrites all else, gives the same bits on each run, and
/// follows Arena's rules for planning.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// y [rows, width] = function(row, column), which may read the element that it replaces, but no other of y.
  virtual void map(Arena& arena, const Rows& rows, int width, const ElementFunction& function, View y) = 0;
  /// y [batch, width] = the sum, or the mean, of summand(row, column) over real steps; zeros if there are
  /// none.
  virtual void sum_steps(Arena& arena, const Rows& rows, int width, const Summand& summand, bool mean,
                         float* y) = 0;
  /// Calls function(team, row, width) for each row, in any order. The padding is the function's affair.
  virtual void for_rows(Arena& arena, const Rows& rows, int width, const RowFunction& function) = 0;

  /// y [rows, output] = x weight' + bias.
  virtual void linear(Arena& arena, const LinearOperands& operands, const float* bias, float* y) = 0;
  /// dx may be null, and so may dweight and dbias together.
  virtual void linear_backward(Arena& arena, const LinearOperands& operands, const float* dy, float* dx,
                               float* dweight, float* dbias) = 0;

  /// y [rows, width] from table [symbols, width].
  virtual void embed(Arena& arena, const EmbeddingOperands& operands, const float* table, float* y) = 0;
  virtual void embed_backward(Arena& arena, const EmbeddingOperands& operands, const float* dy,
                              float* dtable) = 0;

  /// y [rows, width] = x times the mask; its own backward pass. x and y may be the same.
  virtual void dropout(Arena& arena, const Rows& rows, int width, const DropoutMask& mask, const float* x,
                       float* y) = 0;

  /// For each, to = from times the mask; or with `add`, to += that, and `from` is spoilt. A device on which
  /// every launch counts does them all at once.
  virtual void drop_matrices(Arena& arena, std::span<const DroppedMatrix> matrices, bool add) {
    for (const auto& [rows, width, mask, from, to] : matrices) {
      dropout(arena, {1, rows}, width, mask, from, add ? from : to);
      if (add) copy_columns(arena, {1, rows}, width, {from, width}, {to, width}, true, nullptr);
    }
  }

  /// to = from, or to += from if `add`, times `*factor` unless that is null. They may be the same.
  virtual void copy_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                            Columns<float> to, bool add, const float* factor) = 0;
  /// Likewise with each sequence turned round within its own length, and no overlap; its own backward pass.
  virtual void reverse_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                               Columns<float> to, bool add) = 0;
  /// Writes the window's lengths [batch] and, unless that is null, its resets [steps, batch].
  virtual void cut_window(Arena& arena, const StepWindow& window, std::int32_t* lengths,
                          std::int32_t* resets) = 0;

  /// Softmax cross-entropy against labels [rows]. A negative label is no target, and one from `width` up
  /// gives a NaN loss. With class_weights [width], a row's loss, count and correct are all weighted. The
  /// first of equal scores is the prediction.
  virtual void cross_entropy(Arena& arena, const LossOperands& operands, const std::int32_t* labels,
                             const float* class_weights) = 0;
  /// A loss over whole sequences; class 0 is the blank. A label out of range gives a NaN loss, and a
  /// sequence too short for its transcript is no target.
  virtual void ctc(Arena& arena, const LossOperands& operands, const Transcripts& transcripts) = 0;
  /// A loss over whole sequences.
  virtual void crf(Arena& arena, const LossOperands& operands, const CrfOperands& field) = 0;
  virtual void viterbi(Arena& arena, const ViterbiOperands& operands) = 0;

  /// Adds terms [count] to the totals.
  virtual void add_terms(Arena& arena, const LossTerm* terms, std::int64_t count, LossTotals* totals) = 0;
  /// plan_update, then apply_update on the trainable ranges.
  virtual void update(Arena& arena, const Update& update) = 0;
};

}  // namespace trainer::internal
