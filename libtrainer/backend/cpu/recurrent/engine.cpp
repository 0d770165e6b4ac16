#include <algorithm>
#include <vector>

#include "internal/cell_range.hpp"
#include "recurrent/layer_pass.hpp"

namespace trainer::internal::cpu {
namespace {

/// The layers of a stack on one batch, with dropout between them.
class StackPass final : public RecurrentTape {
 public:
  StackPass(Machine& machine, Arena& arena, const RecurrentShape& shape, const RecurrentForward& pass)
      : machine_(machine),
        shape_(shape),
        split_(choose_split(machine, shape, pass.rows)),
        batch_(arena, pass.rows, pass.resets, split_.slices),
        dropout_(pass.dropout) {
    const float* x = floats(pass.x);
    for (int layer = 0; layer < shape.layers; ++layer) {
      const bool last = layer + 1 == shape.layers;
      const Buffer<float> between = last ? nullptr : take_output(arena, Use::activations);
      float* y = last ? floats(pass.y) : between.get();
      layers_.emplace_back(machine, split_, batch_, shape, layer);
      layers_.back().forward(arena, cells_of(layer).part_of(pass, x, y));
      if (!last) drop(arena, layer, y);
      if (!pass.training) {
        layers_.clear();
        outputs_.clear();
      }
      outputs_.push_back(between);
      x = y;
    }
    if (!arena.planning()) clear_padding(machine, pass.rows, shape.output(), floats(pass.y));
  }

  void backward(Arena& arena, const RecurrentBackward& pass) override {
    if (!arena.planning()) batch_.recount();
    Buffer<float> from_above;
    for (int layer = shape_.layers - 1; layer >= 0; --layer) {
      const Buffer<float> between = layer == 0 ? nullptr : take_output(arena, Use::workspace);
      const float* dy = layer + 1 == shape_.layers ? floats(pass.dy) : from_above.get();
      float* dx = layer == 0 ? floats(pass.dx) : between.get();
      layers_.back().backward(arena, cells_of(layer).part_of(pass, dy, dx));
      layers_.pop_back();
      if (layer > 0) {
        outputs_[layer - 1] = nullptr;
        drop(arena, layer - 1, between.get());
      }
      from_above = between;
      if (pass.layer_done) pass.layer_done(layer);
    }
    if (!arena.planning() && pass.dx != nullptr)
      clear_padding(machine_, batch_.grid(), shape_.input, floats(pass.dx));
  }

  bool reads_output() const override { return false; }

 private:
  Buffer<float> take_output(Arena& arena, Use use) const {
    return arena.take<float>(batch_.grid().count() * shape_.output(), use);
  }

  void drop(const Arena& arena, int layer, float* values) const {
    if (arena.planning() || dropout_.rate == 0) return;
    const int width = shape_.output();
    copy_rows(machine_, {batch_.grid(), width, {values, width}, {values, width}, dropout_.at(layer)});
  }

  CellRange cells_of(int layer) const {
    return {shape_, batch_.grid().batch, layer * shape_.directions, shape_.directions};
  }

  Machine& machine_;
  RecurrentShape shape_;
  Split split_;
  SortedBatch batch_;
  DropoutMask dropout_;
  std::vector<LayerPass> layers_;
  std::vector<Buffer<float>> outputs_;  ///< Each is the input of the layer above.
};

class CpuEngine final : public RecurrentEngine {
 public:
  CpuEngine(Machine& machine, const RecurrentShape& shape) : machine_(machine), shape_(shape) {}

  std::string_view name() const override { return "cpu"; }
  /// An int counts the packed rows, and the states of all directions together.
  int max_batch(int steps) const override { return max_grid_rows / std::max(steps, shape_.directions); }

  std::unique_ptr<RecurrentTape> forward(Arena& arena, const RecurrentForward& pass) override {
    auto tape = std::make_unique<StackPass>(machine_, arena, shape_, pass);
    if (!pass.training) tape.reset();
    return tape;
  }

 private:
  Machine& machine_;
  RecurrentShape shape_;
};

}  // namespace

std::unique_ptr<RecurrentEngine> make_recurrent_engine(Machine& machine, const RecurrentShape& shape) {
  return std::make_unique<CpuEngine>(machine, shape);
}

}  // namespace trainer::internal::cpu
