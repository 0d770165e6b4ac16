// A pass is a list of stages, each of one or two lanes; a lane is one cuDNN network on its own copy of the
// input.
//
// Where cuDNN can do it all, there is one stage with one lane, and it overlaps layers and directions itself.
// Otherwise (dropout, resets, lengths that it would need, or two directions in several calls) each layer is a
// stage and each direction a one-way lane, the two on two streams. The reverse lane gets every sequence
// backwards within its own length, so padding always comes last and can't reach a real step. The final h is
// then read from the output. For the final c, one more input marks padding and closes the gates there. With
// resets, cuDNN is fed a copy of the lane's rows with blank steps among them. Such a copy also holds
// any empty sequences that CudnnEngine::feed_for adds.
#include <algorithm>
#include <optional>
#include <utility>

#include "cudnn/blank_steps.hpp"
#include "cudnn/engine.hpp"
#include "cudnn/last_step.hpp"
#include "handles.hpp"
#include "libraries.hpp"

namespace trainer::internal::cuda {
namespace {

struct State {
  Operand h;
  Operand c;
};

struct Lane {
  Network* network;
  int first_cell;
  int input;  // without the marks
  bool reversed;
  Operand weights;
  Operand x;
  Operand y;
  std::optional<BlankSteps> blanks;
  Operand fed_x;  // what cuDNN sees: x and y themselves, unless there are blanks
  Operand fed_y;
  std::vector<Network::Forward> calls;  // by time
  std::vector<std::shared_ptr<void>> reserves;
  std::vector<State> states;  // before each call, and after the last

  int cells() const { return network->shape().layers * network->shape().directions; }
  int output() const { return network->shape().output(); }
};
using Stage = std::vector<Lane>;

/// Columns of a stage's input or output.
struct Piece {
  Matrix matrix;
  int width;
  bool reversed;
};

class CudnnPass final : public RecurrentTape {
 public:
  CudnnPass(CudnnEngine& engine, const RecurrentForward& pass, const CudnnEngine::Feed& feed)
      : engine_(engine),
        device_(engine.device()),
        shape_(engine.shape()),
        pass_(pass),
        rows_(pass.rows),
        fed_rows_(feed.rows),
        steps_per_call_(feed.steps_per_call) {}

  void forward(Arena& arena) {
    const bool needs_lengths =
        ragged() && (shape_.directions == 2 || pass_.h_n != nullptr || pass_.c_n != nullptr);
    const bool drops = pass_.dropout.rate > 0 && shape_.layers > 1;
    whole_ = !needs_lengths && !drops && !has_resets() &&
             (shape_.directions == 1 || steps_per_call_ == rows_.steps);
    const auto handles = lease();

    std::vector<Piece> pieces{{Matrix::of(pass_.x, shape_.input, pass_.data_type), shape_.input, false}};
    for (int layer = 0; layer < (whole_ ? 1 : shape_.layers); ++layer) {
      Stage& stage = stages_.emplace_back();
      std::vector<Transfer> transfers;
      for (std::size_t direction = 0; direction < handles.size(); ++direction) {
        stage.push_back(make_lane(arena, handles[direction].get(), layer, static_cast<int>(direction)));
        prepare(stage.back(), pieces, layer, transfers);
      }
      run(device_.queue(arena), transfers);
      if (!pass_.training && layer > 0) stages_[layer - 1].clear();
      for (const Lane& lane : stage) {
        if (lane.blanks) lane.blanks->spread(device_.queue(arena), lane.x, lane.fed_x, lane.input);
      }
      run_lanes(arena, handles, stage, [&](cudnnHandle_t handle, std::size_t lane, void* workspace) {
        for (const Network::Forward& call : stage[lane].calls)
          stage[lane].network->forward(handle, call, workspace);
      });
      pieces.clear();
      for (const Lane& lane : stage) {
        if (lane.blanks) lane.blanks->collect(device_.queue(arena), lane.fed_y, lane.y, lane.output());
        pieces.push_back({lane.y, lane.output(), lane.reversed});
      }
      transfers.clear();
      if (whole_ || layer + 1 == shape_.layers)
        join(pieces, {Matrix::of(pass_.y, shape_.output(), pass_.data_type)}, {}, transfers);
      for (const Lane& lane : stage) give_final_state(arena, lane, transfers);
      run(device_.queue(arena), transfers);
    }
  }

  void backward(Arena& arena, const RecurrentBackward& pass) override {
    const auto handles = lease();
    // The gradient of a stage's output is the sum of these, each as wide as that output.
    std::vector<Piece> terms{{Matrix::of(pass.dy, shape_.output(), pass_.data_type), shape_.output(), false}};
    std::vector<Operand> dx;
    for (int layer = static_cast<int>(stages_.size()) - 1; layer >= 0; --layer) {
      const Stage stage = std::move(stages_[layer]);
      std::vector<Operand> dy;
      std::vector<Piece> pieces;
      for (const Lane& lane : stage) {
        pieces.push_back({dy.emplace_back(arena, rows_.count(), lane.output(), engine_.format()),
                          lane.output(), lane.reversed});
      }
      const bool is_top = layer + 1 == std::ssize(stages_);
      split_sum(arena, terms, pieces, is_top ? DropoutMask{} : pass_.dropout.at(layer));
      dx.clear();
      terms.clear();
      for (const Lane& lane : stage) {
        terms.push_back({dx.emplace_back(arena, rows_.count(), lane.x.stride, engine_.format()), lane.input,
                         lane.reversed});
      }
      backward_stage(arena, handles, stage, pass, dy, dx);
      if (pass.layer_done) pass.layer_done(layer);
    }
    if (pass.dx != nullptr)
      split_sum(arena, terms, {{Matrix::of(pass.dx, shape_.input, pass_.data_type), shape_.input, false}},
                {});
  }

  bool reads_input() const override { return false; }
  bool reads_output() const override { return false; }

 private:
  using Handles = std::vector<decltype(lease_cudnn(0, nullptr))>;

  bool has_resets() const { return pass_.resets != nullptr; }
  bool has_empty_sequences() const { return fed_rows_.batch > rows_.batch; }
  /// Whether padding may follow a sequence's last step in what cuDNN is fed.
  bool ragged() const { return rows_.lengths != nullptr || has_resets(); }

  Handles lease() const {
    Handles handles;
    for (int lane = 0; lane < (whole_ ? 1 : shape_.directions); ++lane) {
      handles.push_back(lease_cudnn(device_.ordinal, device_.home, device_.allocator));
    }
    return handles;
  }

  State new_state(Arena& arena, const Lane& lane, bool with_h, bool with_c) const {
    const auto make = [&](int width) {
      const std::int64_t rows = lane.cells() * fed_rows_.batch;
      Operand state(arena, rows, width, engine_.format(), Use::activations);
      if (has_empty_sequences())
        queue_zeros(device_.queue(arena), state.data, rows * width * size_of(state.format));
      return state;
    };
    return {with_h ? make(shape_.state()) : Operand(),
            with_c && shape_.has_cell_state() ? make(shape_.hidden) : Operand()};
  }

  /// A lane's part of a state of the whole stack.
  template <class T>
  T* part_of(T* state, const Lane& lane, int width) const {
    return state != nullptr ? state + std::int64_t{lane.first_cell} * rows_.batch * width : nullptr;
  }

  /// Between a lane's state and the stack's, where both exist.
  void move_state(const Lane& lane, const State& state, const float* h, const float* c, bool into_lane,
                  std::vector<Transfer>& transfers) const {
    for (const auto& [ours, theirs] : {std::pair(&state.h, h), std::pair(&state.c, c)}) {
      if (ours->data == nullptr || theirs == nullptr) continue;
      const auto width = static_cast<int>(ours->stride);
      const Matrix of_stack = Matrix::of(part_of(theirs, lane, width), width);
      for (std::int64_t cell = 0; cell < lane.cells(); ++cell) {
        Transfer& transfer =
            transfers.emplace_back(Transfer{of_stack.at(cell * rows_.batch), ours->at(cell * fed_rows_.batch),
                                            plain_rows(rows_.batch), width});
        if (!into_lane) std::swap(transfer.from, transfer.to);
      }
    }
  }

  Lane make_lane(Arena& arena, cudnnHandle_t handle, int layer, int direction) const {
    RecurrentShape part = shape_;
    const int input = shape_.input_of(layer);
    if (!whole_) {
      const int marks = has_resets() ? int{mark_count} : ragged() && pass_.c_n != nullptr ? 1 : 0;
      part.input = marks > 0 ? round_up(input + marks, 8) : input;
      part.layers = part.directions = 1;
    }
    Lane lane{&engine_.network(handle, part, fed_rows_), layer * shape_.directions + direction, input,
              direction == 1};
    const Format format = engine_.format();
    lane.weights =
        Operand(arena, 1, ceil_div<std::int64_t>(lane.network->weight_bytes(), size_of(format)), format);
    lane.x = lane.fed_x = Operand(arena, fed_rows_.count(), part.input, format, Use::activations);
    lane.y = lane.fed_y = Operand(arena, fed_rows_.count(), part.output(), format, Use::activations);
    if (has_resets() || has_empty_sequences()) {
      lane.blanks.emplace(device_.queue(arena),
                          StepWindow{rows_, 0, rows_.steps, lane.reversed, pass_.resets}, fed_rows_);
      lane.x = Operand(arena, rows_.count(), input, format, Use::activations);
      lane.y = Operand(arena, rows_.count(), part.output(), format, Use::activations);
    }
    lane.states.push_back(new_state(arena, lane, pass_.h_0 != nullptr, pass_.c_0 != nullptr));
    for (int first = 0; first < fed_rows_.steps; first += steps_per_call_) {
      const int steps = std::min(steps_per_call_, fed_rows_.steps - first);
      const bool goes_on = first + steps < fed_rows_.steps;
      const Network::Extent& extent = lane.network->extent(handle, steps, fed_rows_.batch);
      lane.states.push_back(new_state(arena, lane, goes_on || (pass_.h_n != nullptr && !ragged()),
                                      goes_on || pass_.c_n != nullptr));
      lane.reserves.push_back(pass_.training ? arena.take_bytes(extent.reserve_bytes, Use::activations)
                                             : nullptr);
      const State& before = lane.states[lane.calls.size()];
      const State& after = lane.states.back();
      const std::int64_t row = std::int64_t{first} * fed_rows_.batch;
      lane.calls.push_back({&extent, lane.weights.data, lane.fed_x.at(row).data, lane.fed_y.at(row).data,
                            before.h.data, before.c.data, after.h.data, after.c.data,
                            lane.reserves.back().get()});
    }
    return lane;
  }

  void prepare(const Lane& lane, const std::vector<Piece>& input, int layer,
               std::vector<Transfer>& transfers) const {
    join(input, {lane.x, lane.input, lane.reversed}, layer > 0 ? pass_.dropout.at(layer - 1) : DropoutMask{},
         transfers);
    transfers.back().tail = static_cast<int>(lane.x.stride) - lane.input;
    transfers.back().tail_if_padding = 1;
    lane.network->pack(pass_.weights.subspan(lane.first_cell, lane.cells()), pass_.weight_type, lane.input,
                       has_resets(), lane.weights.data, transfers);
    move_state(lane, lane.states.front(), pass_.h_0, pass_.c_0, true, transfers);
  }

  void give_final_state(Arena& arena, const Lane& lane, std::vector<Transfer>& transfers) const {
    move_state(lane, lane.states.back(), pass_.h_n, pass_.c_n, false, transfers);
    if (const int width = shape_.state(); ragged() && pass_.h_n != nullptr) {
      gather_last_steps(device_.queue(arena), rows_, width, lane.y, part_of(pass_.h_0, lane, width),
                        part_of(pass_.h_n, lane, width));
    }
  }

  /// Puts pieces side by side.
  void join(const std::vector<Piece>& pieces, const Piece& to, const DropoutMask& mask,
            std::vector<Transfer>& transfers) const {
    int column = 0;
    for (const Piece& piece : pieces) {
      transfers.push_back({.from = piece.matrix,
                           .to = to.matrix.at(0, column),
                           .rows = rows_,
                           .width = piece.width,
                           .from_reversed = piece.reversed,
                           .to_reversed = to.reversed,
                           .mask = mask,
                           .first_feature = column});
      column += piece.width;
    }
  }

  /// The backward pass of joining `pieces` into each of `terms`.
  void split_sum(Arena& arena, const std::vector<Piece>& terms, const std::vector<Piece>& pieces,
                 const DropoutMask& mask) const {
    for (const Piece& term : terms) {
      std::vector<Transfer> transfers;
      join(pieces, term, mask, transfers);
      for (Transfer& transfer : transfers) {
        std::swap(transfer.from, transfer.to);
        std::swap(transfer.from_reversed, transfer.to_reversed);
        transfer.add = &term != terms.data();
      }
      run(device_.queue(arena), transfers);
    }
  }

  /// Calls work(handle, lane's index, workspace) for each lane, on a stream of its own.
  template <class Work>
  void run_lanes(Arena& arena, const Handles& handles, const Stage& stage, const Work& work) const {
    std::vector<std::shared_ptr<void>> workspaces;
    for (const Lane& lane : stage) {
      std::size_t bytes = 0;
      for (const auto& call : lane.calls)
        bytes = std::max(bytes, call.extent->workspace_bytes[pass_.training ? 1 : 0]);
      workspaces.push_back(arena.take_bytes(bytes, Use::workspace));
    }
    if (arena.planning()) return;
    const std::array queues{device_.queue(arena), device_.side_queue(arena)};
    device_.order(queues[0], queues[stage.size() - 1]);
    for (std::size_t lane = 0; lane < stage.size(); ++lane) {
      cudnnHandle_t handle = handles[lane].get();
      TRAINER_CUDNN(cudnnSetStream, handle, queues[lane].stream);
      work(handle, lane, workspaces[lane].get());
      TRAINER_CUDNN(cudnnSetStream, handle, device_.home);
    }
    device_.order(queues[stage.size() - 1], queues[0]);
  }

  void backward_stage(Arena& arena, const Handles& handles, const Stage& stage, const RecurrentBackward& pass,
                      const std::vector<Operand>& dy, const std::vector<Operand>& dx) const {
    const Queue queue = device_.queue(arena);
    const int width = shape_.state();
    const bool gathered = ragged() && pass.dh_n != nullptr;
    std::vector<std::vector<State>> dstates(stage.size());  // as Lane::states
    std::vector<Operand> dweights(stage.size());
    std::vector<Operand> fed_dy = dy;
    std::vector<Operand> fed_dx = dx;
    std::vector<Transfer> transfers;
    for (std::size_t i = 0; i < stage.size(); ++i) {
      const Lane& lane = stage[i];
      dstates[i].push_back(new_state(arena, lane, pass.dh_0 != nullptr, pass.dc_0 != nullptr));
      while (dstates[i].size() < lane.calls.size()) dstates[i].push_back(new_state(arena, lane, true, true));
      dstates[i].push_back(new_state(arena, lane, pass.dh_n != nullptr && !gathered, pass.dc_n != nullptr));
      move_state(lane, dstates[i].back(), pass.dh_n, pass.dc_n, true, transfers);
      if (gathered) add_to_last_steps(queue, rows_, width, part_of(pass.dh_n, lane, width), dy[i]);
      if (lane.blanks) {
        fed_dy[i] = Operand(arena, fed_rows_.count(), lane.fed_y.stride, engine_.format());
        fed_dx[i] = Operand(arena, fed_rows_.count(), lane.fed_x.stride, engine_.format());
        lane.blanks->spread(queue, dy[i], fed_dy[i], lane.output());
      }
      if (pass.gradients.empty()) continue;
      dweights[i] = Operand(arena, 1, lane.weights.stride, engine_.format());
      queue_zeros(queue, dweights[i].data, lane.network->weight_bytes());
    }
    run(queue, transfers);

    run_lanes(arena, handles, stage, [&](cudnnHandle_t handle, std::size_t i, void* workspace) {
      for (std::size_t call = stage[i].calls.size(); call-- > 0;) {
        const auto row = static_cast<std::int64_t>(call) * steps_per_call_ * fed_rows_.batch;
        const State& before = dstates[i][call];
        const State& after = dstates[i][call + 1];
        stage[i].network->backward(handle, stage[i].calls[call],
                                   {fed_dy[i].at(row).data, after.h.data, after.c.data,
                                    fed_dx[i].at(row).data, before.h.data, before.c.data, dweights[i].data},
                                   workspace);
      }
    });

    transfers.clear();
    for (std::size_t i = 0; i < stage.size(); ++i) {
      const Lane& lane = stage[i];
      if (lane.blanks) lane.blanks->collect(queue, fed_dx[i], dx[i], lane.input);
      move_state(lane, dstates[i].front(), pass.dh_0, pass.dc_0, false, transfers);
      if (pass.gradients.empty()) continue;
      lane.network->unpack(dweights[i].data, lane.input, has_resets(),
                           pass.gradients.subspan(lane.first_cell, lane.cells()), pass_.weight_type,
                           transfers);
    }
    run(queue, transfers);
    for (const Lane& lane : stage) {
      if (!gathered || pass.dh_0 == nullptr) break;
      pass_through_empty(queue, rows_, width, part_of(pass.dh_n, lane, width),
                         part_of(pass.dh_0, lane, width));
    }
  }

  CudnnEngine& engine_;
  const Device& device_;
  RecurrentShape shape_;
  RecurrentForward pass_;
  Rows rows_;
  Rows fed_rows_;
  int steps_per_call_;
  bool whole_ = false;
  std::vector<Stage> stages_;
};

}  // namespace

std::unique_ptr<RecurrentTape> CudnnEngine::forward(Arena& arena, const RecurrentForward& pass) {
  const int steps = (pass.resets != nullptr ? 2 : 1) * pass.rows.steps;
  auto tape = std::make_unique<CudnnPass>(*this, pass, feed_for(steps, pass.rows.batch, pass.training));
  tape->forward(arena);
  return pass.training ? std::move(tape) : nullptr;
}

}  // namespace trainer::internal::cuda
