// Recomputation over any engine. The steps are cut into chunks, and only the states between them are kept.
//
//   forward    h_0 --chunk 0--> s1 --chunk 1--> s2 --chunk 2--> h_n     as inference, keeping s1 and s2
//   backward   chunk 2 again from s2, then its backward pass; likewise chunk 1, then chunk 0
//
// A one-way stack goes through a chunk with all its layers at once, so nothing between its layers is kept
// either. The two directions of a layer need opposite orders of chunks, so a bidirectional stack keeps each
// layer's input. Each direction then runs by itself on a one-way engine. But a GPU is twice as fast with the
// two side by side, so there the chunks of a deep stack are its whole layers.
#include "internal/recomputation.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "internal/cell_range.hpp"
#include "internal/row_functions.hpp"

namespace trainer::internal {
namespace {

/// A third of a layer's tape is about the size of its output, which lives anyway.
constexpr int fewest_chunks = 3;

/// Each chunk packs the weights anew, so there are few. A stack and very long sequences repay more.
int chunks_for(int steps, const RecurrentShape& shape) {
  if (shape.directions == 2) return 1;
  const int chunks = std::max(shape.layers > 1 ? 5 : fewest_chunks, static_cast<int>(std::sqrt(steps)) / 10);
  return std::min(chunks, steps);
}

/// An engine, and the shape that it runs.
struct ShapedEngine {
  RecurrentShape shape;
  std::unique_ptr<RecurrentEngine> engine;
};

/// An engine's passes, a chunk at a time. It may be one of two `lanes`, each a direction of one layer. The
/// rows of y and dy then hold both, and the second runs in reverse and adds to dx.
class ChunkedPass {
 public:
  ChunkedPass(Backend& backend, const ShapedEngine& shaped, const RecurrentForward& pass, int lane, int lanes)
      : backend_(backend),
        engine_(*shaped.engine),
        shape_(shaped.shape),
        pass_(pass),
        reversed_(lane == 1),
        shares_rows_(lanes > 1),
        stride_(lanes * shape_.output()),
        chunks_(chunks_for(pass.rows.steps, shape_)) {}

  /// `goes_back_first` is for the only lane of a stack's top layer.
  void forward(Arena& arena, bool goes_back_first) {
    for (int index = 0; index + 1 < chunks_; ++index) states_.push_back(take_state(arena, Use::activations));
    for (int index = 0; index < chunks_; ++index) {
      const bool is_last = index + 1 == chunks_;
      // Backward starts with the last chunk, so its tape costs no more memory if it is kept until then.
      const bool keeps_tape = is_last && goes_back_first;
      Chunk chunk = cut(arena, index);
      float* y = floats(pass_.y) + chunk.first_row * stride_;
      if (shares_rows_) chunk.y = take_rows(arena, chunk, shape_.state());
      run(arena, chunk, shares_rows_ ? chunk.y.get() : y, is_last ? pass_.h_n : states_[index].h.get(),
          is_last ? pass_.c_n : states_[index].c.get(), keeps_tape);
      if (shares_rows_) copy(arena, chunk, shape_.state(), {chunk.y.get(), shape_.state()}, {y, stride_});
      if (keeps_tape) kept_ = std::move(chunk);
    }
  }

  /// Makes the tape that backward starts with.
  void restore(Arena& arena) {
    if (!kept_.tape) kept_ = recompute(arena, chunks_ - 1);
  }

  void backward(Arena& arena, const RecurrentBackward& pass) {
    State dafter;
    for (int index = chunks_ - 1; index >= 0; --index) {
      const bool is_last = index + 1 == chunks_;
      const Chunk chunk = kept_.tape ? std::exchange(kept_, {}) : recompute(arena, index);
      State dbefore = index > 0 ? take_state(arena, Use::workspace) : State();
      backward_chunk(
          arena, chunk,
          {pass.gradients, floats(pass.dy) + chunk.first_row * stride_, is_last ? pass.dh_n : dafter.h.get(),
           is_last ? pass.dc_n : dafter.c.get(), offset(floats(pass.dx), chunk.first_row * shape_.input),
           index == 0 ? pass.dh_0 : dbefore.h.get(), index == 0 ? pass.dc_0 : dbefore.c.get(),
           index == 0 ? pass.layer_done : nullptr});
      dafter = std::move(dbefore);
    }
  }

  bool reads_input() const { return chunks_ > 1 || shares_rows_ || !kept_.tape || kept_.tape->reads_input(); }
  bool reads_output() const { return kept_.tape && kept_.tape->reads_output(); }

 private:
  struct State {
    Buffer<float> h;
    Buffer<float> c;
  };

  /// All that a chunk's tape points to. Only the buffers that it needs are taken.
  struct Chunk {
    int index = 0;  ///< In the order of this direction.
    int first_step = 0;
    std::int64_t first_row = 0;
    Rows rows;
    Buffer<std::int32_t> lengths;
    Buffer<std::int32_t> resets;
    Buffer<float> reversed_x;
    Buffer<float> y;
    std::unique_ptr<RecurrentTape> tape;
  };

  State take_state(Arena& arena, Use use) const {
    const std::int64_t rows = std::int64_t{shape_.layers} * shape_.directions * pass_.rows.batch;
    return {arena.take<float>(rows * shape_.state(), use),
            shape_.has_cell_state() ? arena.take<float>(rows * shape_.hidden, use) : nullptr};
  }

  static Buffer<float> take_rows(Arena& arena, const Chunk& chunk, int width) {
    return arena.take<float>(chunk.rows.count() * width, Use::activations);
  }

  /// Between the order of the batch and that of this direction, either way.
  void copy(Arena& arena, const Chunk& chunk, int width, Columns<const float> from, Columns<float> to,
            bool add = false) const {
    backend_.run(arena, std::array{RowCopy{chunk.rows, width, from, to, {}, nullptr, reversed_, add}});
  }

  Chunk cut(Arena& arena, int index) const {
    const Rows& whole = pass_.rows;
    const int place = reversed_ ? chunks_ - 1 - index : index;
    const auto start_of = [&](std::int64_t nth) { return static_cast<int>(whole.steps * nth / chunks_); };
    const int first = start_of(place);
    Chunk chunk{index, first, std::int64_t{first} * whole.batch, {start_of(place + 1) - first, whole.batch}};
    if (whole.lengths != nullptr || pass_.resets != nullptr) {
      chunk.lengths = arena.take<std::int32_t>(whole.batch, Use::activations);
      if (pass_.resets != nullptr)
        chunk.resets = arena.take<std::int32_t>(chunk.rows.count(), Use::activations);
      const CutWindow window{
          {whole, first, chunk.rows.steps, reversed_, pass_.resets}, chunk.lengths.get(), chunk.resets.get()};
      backend_.run(arena, op::ForRows{{chunk.resets ? chunk.rows.steps : 1, whole.batch}, 1, {window}});
      if (whole.lengths != nullptr) chunk.rows.lengths = chunk.lengths.get();
    }
    if (reversed_) {
      chunk.reversed_x = take_rows(arena, chunk, shape_.input);
      copy(arena, chunk, shape_.input, {floats(pass_.x) + chunk.first_row * shape_.input, shape_.input},
           {chunk.reversed_x.get(), shape_.input});
    }
    return chunk;
  }

  void run(Arena& arena, Chunk& chunk, float* y, float* h_n, float* c_n, bool keeps_tape) const {
    DropoutMask dropout = pass_.dropout;
    dropout.first_step += chunk.first_step;
    const State* before = chunk.index > 0 ? &states_[chunk.index - 1] : nullptr;
    chunk.tape = engine_.forward(
        arena,
        {chunk.rows, pass_.weights,
         reversed_ ? chunk.reversed_x.get() : floats(pass_.x) + chunk.first_row * shape_.input,
         before != nullptr ? before->h.get() : pass_.h_0, before != nullptr ? before->c.get() : pass_.c_0, y,
         h_n, c_n, dropout, keeps_tape, chunk.resets.get()});
  }

  Chunk recompute(Arena& arena, int index) const {
    Chunk chunk = cut(arena, index);
    chunk.y = take_rows(arena, chunk, shape_.output());
    // Nothing reads this state, but an engine takes a gradient only for one that it gave.
    const State after = take_state(arena, Use::workspace);
    run(arena, chunk, chunk.y.get(), after.h.get(), after.c.get(), true);
    if (!chunk.tape->reads_output()) chunk.y = nullptr;
    return chunk;
  }

  /// dy and dx point to the chunk's first row of the whole.
  void backward_chunk(Arena& arena, const Chunk& chunk, RecurrentBackward pass) const {
    const int width = shape_.state();
    const Buffer<float> dy = shares_rows_ ? take_rows(arena, chunk, width) : nullptr;
    if (dy) copy(arena, chunk, width, {floats(std::exchange(pass.dy, dy.get())), stride_}, {dy.get(), width});
    const Buffer<float> dx =
        reversed_ && pass.dx != nullptr ? take_rows(arena, chunk, shape_.input) : nullptr;
    float* const whole_dx = dx ? floats(std::exchange(pass.dx, dx.get())) : nullptr;
    chunk.tape->backward(arena, pass);
    if (dx) copy(arena, chunk, shape_.input, {dx.get(), shape_.input}, {whole_dx, shape_.input}, true);
  }

  Backend& backend_;
  RecurrentEngine& engine_;
  RecurrentShape shape_;
  RecurrentForward pass_;
  bool reversed_;
  bool shares_rows_;
  int stride_;  ///< Of y and dy.
  int chunks_;
  std::vector<State> states_;  ///< After each chunk but the last.
  Chunk kept_;
};

/// A stack as *stages*, each with a ChunkedPass for each lane: one stage if it is one-way, and otherwise one
/// for each layer.
class RecomputingPass final : public RecurrentTape {
 public:
  RecomputingPass(Backend& backend, const RecurrentShape& shape, int lanes, const RecurrentForward& pass)
      : backend_(backend),
        shape_(shape),
        stages_(shape.directions == 1 ? 1 : shape.layers),
        lanes_(lanes),
        rows_(pass.rows),
        dropout_(pass.dropout),
        inputs_(stages_) {}

  /// `first` runs the first stage, and `later` the others.
  void forward(Arena& arena, const RecurrentForward& pass, const ShapedEngine& first,
               const ShapedEngine& later) {
    for (int stage = 0; stage < stages_; ++stage) {
      const float* x = stage == 0 ? floats(pass.x) : inputs_[stage].get();
      const bool is_top = stage + 1 == stages_;
      if (!is_top) inputs_[stage + 1] = take_output(arena, Use::activations);
      float* y = is_top ? floats(pass.y) : inputs_[stage + 1].get();
      for (int lane = 0; lane < lanes_; ++lane) {
        const RecurrentForward part = cells_of(stage, lane).part_of(pass, x, y + lane * shape_.state());
        passes_.emplace_back(backend_, stage == 0 ? first : later, part, lane, lanes_)
            .forward(arena, is_top && lanes_ == 1);
      }
      release_input(stage);
      if (!is_top) drop(arena, stage, y);
    }
  }

  void backward(Arena& arena, const RecurrentBackward& pass) override {
    const bool one_way = shape_.directions == 1;
    Buffer<float> from_above;
    for (int stage = stages_ - 1; stage >= 0; --stage) {
      const float* dy = from_above ? from_above.get() : floats(pass.dy);
      pass_of(stage, 0).restore(arena);
      release_input(stage);
      Buffer<float> to_below = stage > 0 ? take_output(arena, Use::workspace) : nullptr;
      float* dx = stage > 0 ? to_below.get() : floats(pass.dx);
      for (int lane = 0; lane < lanes_; ++lane) {
        RecurrentBackward part = cells_of(stage, lane).part_of(pass, dy + lane * shape_.state(), dx);
        if (one_way) part.layer_done = pass.layer_done;
        pass_of(stage, lane).backward(arena, part);
      }
      if (!one_way && pass.layer_done) pass.layer_done(stage);
      if (stage == 0) break;
      inputs_[stage] = nullptr;
      drop(arena, stage - 1, to_below.get());
      from_above = std::move(to_below);
    }
  }

  bool reads_output() const override { return passes_.back().reads_output(); }

 private:
  ChunkedPass& pass_of(int stage, int lane) { return passes_[stage * lanes_ + lane]; }

  /// Unless backward still needs it.
  void release_input(int stage) {
    if (!pass_of(stage, 0).reads_input()) inputs_[stage] = nullptr;
  }

  Buffer<float> take_output(Arena& arena, Use use) const {
    return arena.take<float>(rows_.count() * shape_.output(), use);
  }

  void drop(Arena& arena, int layer, float* values) const {
    if (dropout_.rate == 0) return;
    const int width = shape_.output();
    backend_.run(arena,
                 std::array{RowCopy{rows_, width, {values, width}, {values, width}, dropout_.at(layer)}});
  }

  CellRange cells_of(int stage, int lane) const {
    const int count = shape_.layers * shape_.directions / (stages_ * lanes_);
    return {shape_, rows_.batch, stage * shape_.directions + lane, count};
  }

  Backend& backend_;
  RecurrentShape shape_;
  int stages_;
  int lanes_;
  Rows rows_;
  DropoutMask dropout_;
  std::vector<ChunkedPass> passes_;    ///< By stage and lane.
  std::vector<Buffer<float>> inputs_;  ///< By stage; null for the first.
};

class RecomputingEngine final : public RecurrentEngine {
 public:
  RecomputingEngine(Backend& backend, const RecurrentShape& shape, Precision precision)
      : backend_(backend),
        shape_(shape),
        lanes_(backend.location() == Location::device && shape.layers >= fewest_chunks ? 1
                                                                                       : shape.directions) {
    engines_.push_back({shape, backend.make_engine(shape, precision)});
    for (int layer = 0; shape.directions == 2 && layer < std::min(shape.layers, 2); ++layer) {
      const RecurrentShape part{shape.cell, shape.input_of(layer),    shape.hidden, shape.projection,
                                1,          shape.directions / lanes_};
      engines_.push_back({part, backend.make_engine(part, precision)});
    }
  }

  std::string_view name() const override { return whole().name(); }
  int max_batch(int steps) const override { return whole().max_batch(steps); }

  std::unique_ptr<RecurrentTape> forward(Arena& arena, const RecurrentForward& pass) override {
    if (!pass.training) return whole().forward(arena, pass);
    auto tape = std::make_unique<RecomputingPass>(backend_, shape_, lanes_, pass);
    tape->forward(arena, pass, engines_[shape_.directions - 1], engines_.back());
    return tape;
  }

 private:
  RecurrentEngine& whole() const { return *engines_.front().engine; }

  Backend& backend_;
  RecurrentShape shape_;
  int lanes_;  ///< How many ChunkedPasses run a layer.
  /// The whole stack; then, if that is bidirectional, one lane of its first layer and of any later one.
  std::vector<ShapedEngine> engines_;
};

}  // namespace

std::unique_ptr<RecurrentEngine> make_recomputing_engine(Backend& backend, const RecurrentShape& shape,
                                                         Precision precision) {
  return std::make_unique<RecomputingEngine>(backend, shape, precision);
}

}  // namespace trainer::internal
