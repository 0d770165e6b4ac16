// The ONNX and streaming forms of Lstm and Gru.
#include <algorithm>
#include <array>

#include "internal/layer_support.hpp"
#include "internal/packed_cell.hpp"
#include "internal/recurrent_work.hpp"

namespace trainer::internal {
namespace {

Tensor product(const Tensor& left, const Tensor& right) {
  const std::int64_t rows = left.shape()[0], inner = left.shape()[1], columns = right.shape()[1];
  Tensor result({rows, columns});
  const float *a = left.data(), *b = right.data();
  for (std::int64_t row = 0; row < rows; ++row) {
    std::vector<double> sums(columns);
    for (std::int64_t k = 0; k < inner; ++k) {
      for (std::int64_t j = 0; j < columns; ++j) sums[j] += double{a[row * inner + k]} * b[k * columns + j];
    }
    std::copy(sums.begin(), sums.end(), result.data() + row * columns);
  }
  return result;
}

}  // namespace

// An operator for each layer of the stack. ONNX's LSTM has no projection, and needs none: the recurrent
// product W_hh (W_hr h) is (W_hh W_hr) h, and the outputs of all steps are projected afterwards.
Flow recurrent_to_onnx(const Recurrent& stack, Exporter& onnx, Flow flow) {
  struct Operator {
    std::vector<int> gates;  // ONNX's i o f c among our i f g o, and z r h among r z n
    std::vector<onnx::Attribute> attributes;
  };
  const RecurrentShape& shape = stack.work().shape;
  Operator form = std::array{Operator{{0, 3, 1, 2}, {}},
                             Operator{{1, 0, 2}, {{"linear_before_reset", 1}}}}[static_cast<int>(shape.cell)];
  form.attributes.push_back({"hidden_size", shape.hidden});
  form.attributes.push_back({"direction", shape.directions == 2 ? "bidirectional" : "forward"});
  const auto append = [&](std::vector<float>& to, const Tensor& gates) {
    const std::size_t block = gates.size() / shape.gates();
    for (const int gate : form.gates)
      to.insert(to.end(), gates.data() + gate * block, gates.data() + (gate + 1) * block);
  };

  onnx::Graph& graph = onnx.graph;
  const std::int64_t directions = shape.directions, rows = std::int64_t{shape.gates()} * shape.hidden;
  Value values = onnx.features(flow, shape.input);
  const Value lengths = onnx.lengths(flow);
  const RecurrentOptions& options = stack.options();
  const int parts = shape.has_cell_state() ? 2 : 1;  // h, and c
  Value first;
  if (!options.initial_state.empty()) {
    if (shape.projection > 0)
      onnx.refuse(stack, "has a projection and an initial_state, which ONNX's LSTM can't take");
    Flow given = onnx.read(std::string(options.initial_state));
    const Value packed = onnx.features(given, stack.state_size());
    first = graph.transpose(
        graph.op("Reshape", {packed, graph.integers({-1, parts * directions * shape.layers, shape.hidden})}),
        {1, 0, 2});
  }
  std::array<std::vector<Value>, 2> last;
  for (int layer = 0, parameter = 0; layer < shape.layers; ++layer) {
    std::vector<float> weights, recurrences, biases, projections;
    for (int direction = 0; direction < directions; ++direction) {
      append(weights, onnx.download(stack, parameter++));
      Tensor recurrence = onnx.download(stack, parameter++);
      append(biases, onnx.download(stack, parameter++));
      append(biases, onnx.download(stack, parameter++));
      if (shape.projection > 0) {
        const Tensor projection = onnx.download(stack, parameter++);
        recurrence = product(recurrence, projection);
        projections.insert(projections.end(), projection.data(), projection.data() + projection.size());
      }
      append(recurrences, recurrence);
    }
    std::vector<Value> inputs{values, graph.floats(weights, {directions, rows, shape.input_of(layer)}),
                              graph.floats(recurrences, {directions, rows, shape.hidden}),
                              graph.floats(biases, {directions, 2 * rows}), lengths};
    for (int part = 0; part < parts && !first.empty(); ++part)
      inputs.push_back(graph.slice(first, (part * shape.layers + layer) * directions, directions, 0));
    // [steps, directions, batch, hidden], then the last states [directions, batch, hidden]
    std::vector<Value> results = graph.op(traits_of(shape.cell).name, inputs, form.attributes,
                                          options.final_state.empty() ? 1 : 1 + parts);
    if (shape.projection > 0) {
      const Value matrices =
          graph.transpose(graph.floats(projections, {directions, shape.projection, shape.hidden}), {0, 2, 1});
      for (std::size_t i = 0; i < 2 && i < results.size(); ++i)
        results[i] = graph.op("MatMul", {results[i], matrices});
    }
    for (int part = 0; part + 1 < std::ssize(results); ++part) {
      // An empty sequence keeps its first state.
      const Value moved = graph.op("Greater", {onnx.ends(flow), graph.integer(0)});
      const Value state =
          graph.op("Where", {moved, results[part + 1], first.empty() ? graph.scalar(0) : inputs[5 + part]});
      last[part].push_back(graph.op("Flatten", {graph.transpose(state, {1, 0, 2})}));
    }
    values = graph.op("Reshape",
                      {graph.transpose(results[0], {0, 2, 1, 3}), graph.integers({0, 0, shape.output()})});
  }
  if (!options.final_state.empty()) {
    last[0].insert(last[0].end(), last[1].begin(), last[1].end());
    onnx.outputs[std::string(options.final_state)] = {graph.unsqueeze(graph.concat(last[0], 1), {0})};
  }
  flow.forwards = shape.state();
  return flow.with(values, shape.output() - shape.state());
}

Signal recurrent_to_stream(const Recurrent& stack, StreamPlan& plan, Signal x) {
  const RecurrentShape& shape = stack.work().shape;
  if (shape.directions == 2)
    plan.refuse(stack, "its reverse direction starts in the future; use Model::predict");
  if (x.ended) plan.refuse(stack, "it follows a FinalState, so it sees only one step; use Model::predict");
  if (plan.outputs.contains(std::string(stack.options().initial_state)))
    plan.refuse(stack, "its first state comes from another layer; use Model::predict");
  plan.require_width(stack, x, shape.input);
  std::vector<StatePart> cell_states;
  for (int layer = 0, parameter = 0; layer < shape.layers; ++layer) {
    const cpu::CellLayout layout(shape, layer, plan.vector.panel_width);
    std::array<Tensor, 5> own;
    for (int i = 0; i < (layout.projects ? 5 : 4); ++i) own[i] = plan.parameter(stack, parameter++);
    const std::int64_t weights = plan.add_weights(cpu::PackedCell::size(layout));
    const cpu::PackedCell packed(plan.vector, layout, &plan.weights[weights]);
    for (int part = 0; part < packed.parts(); ++part)
      packed.pack({own[0].data(), own[1].data(), own[2].data(), own[3].data(), own[4].data()}, part);

    // The scratch holds the cell's four slots, its earlier c, and its output.
    const int units = layout.padded_hidden;
    const Signal h = plan.new_signal(shape.state()), c = plan.new_signal(shape.hidden),
                 scratch = plan.new_signal(6 * units);
    plan.add_stage(stack, x, {layout.input, layout.hidden, layout.state}, [=](const StreamStep& step) {
      const cpu::PackedCell cell(step.vector, layout, step.weights + weights);
      const cpu::Matrix<float> gates = step[scratch], result = gates.from(0, 5 * units);
      // The new h goes elsewhere first, because later units still read the old one.
      if (!layout.has_cell_state) step.vector.copy_rows({step[h]}, step.streams, units, {result});
      cell.step(step[x], step[h],
                {step.streams, units, units, gates, result, step[c], gates.from(0, 4 * units)}, {0, units});
      if (layout.projects) return cell.project(step.streams, result, step[h], {0, layout.padded_state});
      step.vector.copy_rows({result}, step.streams, units, {step[h]});
    });
    plan.add_state({h.offset, h.width});
    if (shape.has_cell_state()) cell_states.push_back({c.offset, c.width});
    x = h;
    x.remembers = true;
  }
  for (const StatePart& part : cell_states) plan.add_state(part);
  if (const std::string name(stack.options().final_state); !name.empty())
    plan.outputs.insert(name), plan.named.erase(name);
  return x;
}

}  // namespace trainer::internal
