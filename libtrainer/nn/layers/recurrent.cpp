#include <algorithm>
#include <cmath>
#include <utility>

#include "internal/layer_support.hpp"
#include "internal/packed_cell.hpp"
#include "internal/recomputation.hpp"
#include "internal/recurrent_work.hpp"

namespace trainer {

using namespace internal;

namespace {

struct Kept {
  std::unique_ptr<RecurrentTape> tape;
  Sequences input;
  Tensor output;  ///< Before the last layer's dropout.
  RecurrentState initial;
  bool gave_final_state = false;
  DropoutMask mask;
  std::vector<CellWeights<const float>> weights;
  Tensor dropped_weights;  ///< The recurrent matrices after dropout, or none.
};

void check(const RecurrentOptions& options, const CellTraits& traits) {
  constexpr int max_layers = 256;
  constexpr int max_hidden = 65536;
  require_size("a recurrent layer's input", options.input);
  require_rate("dropout", options.dropout);
  require_rate("weight_dropout", options.weight_dropout);
  if (options.hidden < 1 || options.hidden > max_hidden) {
    throw InvalidArgument(concat("hidden must be from 1 to ", max_hidden, ", not ", options.hidden));
  }
  if (options.layers < 1 || options.layers > max_layers) {
    throw InvalidArgument(concat("layers must be from 1 to ", max_layers, ", not ", options.layers));
  }
  if (options.projection != 0 && !traits.may_project)
    throw InvalidArgument(concat("a ", traits.name, " has no projection; use an LSTM"));
  if (options.projection < 0 || options.projection >= options.hidden) {
    throw InvalidArgument(concat("projection must be from 0 to ", options.hidden - 1, ", below hidden, not ",
                                 options.projection));
  }
  if (options.carried_sequences != 0) require_size("carried_sequences", options.carried_sequences);
  if (options.carried_sequences != 0 && options.bidirectional) {
    throw InvalidArgument(
        "a bidirectional layer can't carry state: its reverse direction starts in the future");
  }
}

// `member` is the value or the gradient. The parameters come in the order of CellWeights, cell by cell.
template <class T>
std::vector<CellWeights<T>> weight_table(const Layer& layer, const RecurrentShape& shape,
                                         Tensor Parameter::* member) {
  std::vector<CellWeights<T>> table;
  for (auto parameter = layer.parameters().begin(); parameter != layer.parameters().end();) {
    const auto next = [&] { return ((*parameter++).*member).data(); };
    table.push_back({next(), next(), next(), next(), shape.projection > 0 ? next() : nullptr});
  }
  return table;
}

Shape state_shape(const RecurrentShape& shape, int batch, int width) {
  return {shape.layers * shape.directions, batch, width};
}

void require_state(const Pass& pass, const std::string& path, const RecurrentShape& shape, int batch,
                   const char* what, const RecurrentState& state) {
  if (state.c && !shape.has_cell_state())
    throw InvalidArgument(concat("layer ", path, " is a ", traits_of(shape.cell).name, ", which has no c"));
  if (state.h)
    require_shape(pass, path, concat(what, " h"), state.h, state_shape(shape, batch, shape.state()));
  if (state.c)
    require_shape(pass, path, concat(what, " c"), state.c, state_shape(shape, batch, shape.hidden));
}

RecurrentState new_state(const Pass& pass, const RecurrentShape& shape, int batch, bool with_h, bool with_c) {
  return {with_h ? pass.tensor(state_shape(shape, batch, shape.state())) : Tensor(),
          with_c && shape.has_cell_state() ? pass.tensor(state_shape(shape, batch, shape.hidden)) : Tensor()};
}

/// Throws TooManySequences if the rows are past its bounds.
RecurrentEngine& engine_for(const Pass& pass, const Recurrent& layer, const Rows& rows) {
  const PassState& state = pass.state();
  RecurrentWork& work = layer.work();
  require_within_bounds(layer.path(), rows, work.engine->max_batch(rows.steps));
  const bool recomputes = pass.training() && state.recomputes;
  if (recomputes && !work.recomputing_engine) {
    work.recomputing_engine = make_recomputing_engine(state.backend, work.shape, state.precision);
  }
  return recomputes ? *work.recomputing_engine : *work.engine;
}

// Room for every cell's recurrent matrix, each aligned as engines expect: [cells, elements].
Tensor new_matrices(const Pass& pass, const RecurrentShape& shape) {
  const std::int64_t elements = std::int64_t{shape.gates()} * shape.hidden * shape.state();
  return pass.tensor({shape.layers * shape.directions, (elements + 15) / 16 * 16});
}

// Puts each cell's matrix of `dropped` in the place of its recurrent one, and returns the transfers from the
// one that was there.
template <class T>
std::vector<DroppedMatrix> divert_recurrent(const Pass& pass, const std::string& path, float rate,
                                            const RecurrentShape& shape, const Tensor& dropped,
                                            std::vector<CellWeights<T>>& cells) {
  const DropoutMask mask{pass.state().inputs, hash_name(path + ".weight_hh"), rate,
                         DropoutMask::Scope::weights};
  std::vector<DroppedMatrix> matrices;
  for (int cell = 0; dropped && cell < std::ssize(cells); ++cell) {
    float* own = dropped.slice(cell, 1).data();
    matrices.push_back({shape.gates() * shape.hidden, shape.state(), mask.at(cell),
                        const_cast<float*>(std::exchange(cells[cell].recurrent, own)), own});
  }
  return matrices;
}

OptionList options_of(RecurrentOptions& options) {
  return {{"input", &options.input},
          {"hidden", &options.hidden},
          {"layers", &options.layers},
          {"bidirectional", &options.bidirectional},
          {"dropout", &options.dropout},
          {"dropout_per_sequence", &options.dropout_per_sequence},
          {"weight_dropout", &options.weight_dropout},
          {"projection", &options.projection},
          {"carried_sequences", &options.carried_sequences},
          {"orthogonal", &options.orthogonal}};
}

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

/// An operator for each layer of the stack. ONNX's LSTM has no projection, and needs none: the recurrent
/// product W_hh (W_hr h) is (W_hh W_hr) h, and the outputs of all steps are projected afterwards.
Flow to_onnx(const Recurrent& stack, Exporter& onnx, Flow flow) {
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
    values = graph.op(traits_of(shape.cell).name,  // [steps, directions, batch, hidden]
                      {values, graph.floats(weights, {directions, rows, shape.input_of(layer)}),
                       graph.floats(recurrences, {directions, rows, shape.hidden}),
                       graph.floats(biases, {directions, 2 * rows}), lengths},
                      form.attributes);
    if (shape.projection > 0) {
      const Value matrices = graph.floats(projections, {directions, shape.projection, shape.hidden});
      values = graph.op("MatMul", {values, graph.transpose(matrices, {0, 2, 1})});
    }
    values =
        graph.op("Reshape", {graph.transpose(values, {0, 2, 1, 3}), graph.integers({0, 0, shape.output()})});
  }
  return flow.with(values, shape.output() - shape.state());
}

Signal to_stream(const Recurrent& stack, StreamPlan& plan, Signal x) {
  const RecurrentShape& shape = stack.work().shape;
  if (shape.directions == 2)
    plan.refuse(stack, "its reverse direction starts in the future; use Model::predict");
  if (x.ended) plan.refuse(stack, "it follows a FinalState, so it sees only one step; use Model::predict");
  plan.require_width(stack, x, shape.input);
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
    x = h;
  }
  return x;
}

}  // namespace

Lstm::Lstm(const Options& options) : Recurrent(options, Cell::lstm) {}
Gru::Gru(const Options& options) : Recurrent(options, Cell::gru) {}

Recurrent::Recurrent(const Options& options, Cell cell)
    : options_(options), work_(std::make_unique<RecurrentWork>()) {
  check(options, traits_of(cell));
  const RecurrentShape shape{
      cell, options.input, options.hidden, options.projection, options.layers, options.bidirectional ? 2 : 1};
  work_->shape = shape;
  const int rows = shape.gates() * shape.hidden;
  const Init uniform{Init::Kind::uniform, 1 / std::sqrt(static_cast<float>(shape.hidden))};
  for (int layer = 0; layer < shape.layers; ++layer) {
    for (int direction = 0; direction < shape.directions; ++direction) {
      const std::string suffix = concat("_l", layer, direction == 1 ? "_reverse" : "");
      declare("weight_ih" + suffix, {rows, shape.input_of(layer)}, uniform);
      declare("weight_hh" + suffix, {rows, shape.state()},
              options.orthogonal ? Init{Init::Kind::orthogonal, 1} : uniform);
      declare("bias_ih" + suffix, {rows}, uniform);
      declare("bias_hh" + suffix, {rows}, uniform);
      if (shape.projection > 0) declare("weight_hr" + suffix, {shape.projection, shape.hidden}, uniform);
    }
  }
}

Recurrent::~Recurrent() = default;

int Recurrent::output() const { return work_->shape.output(); }

Sequences Recurrent::forward(Pass& pass, const Sequences& input) {
  if (options_.carried_sequences == 0) return forward(pass, input, {}, nullptr);

  require_input(pass, *this, input, options_.input);
  PassState& state = pass.state();
  state.demands.max_sequences = std::min(state.demands.max_sequences, options_.carried_sequences);
  const std::int32_t* restart = nullptr;
  if (const Sequences* field = pass.batch().find("restart")) {
    if (field->values.dtype() != DType::int32 || field->values.shape() != Shape{1, input.batch()}) {
      throw InvalidArgument("the batch's field \"restart\" must be int32 [batch]");
    }
    restart = field->values.data<std::int32_t>();
  }
  const RecurrentState& carried = work_->carried[static_cast<int>(state.mode)];
  RecurrentState initial, final_state;
  for (const auto part : {&RecurrentState::h, &RecurrentState::c}) {
    const Tensor& all = carried.*part;
    if (!all) continue;
    initial.*part =
        map(pass, {all.shape().with(1, input.batch()), {}}, {LoadState{view_of(all), state.inputs, restart}})
            .values;
  }
  Sequences output = forward(pass, input, initial, &final_state);
  for (const auto part : {&RecurrentState::h, &RecurrentState::c}) {
    const Sequences last{final_state.*part};
    if (!last.values) continue;
    for_rows(pass, rows_of(last), last.features(),
             {StoreState{view_of(last.values), view_of(carried.*part), state.inputs}});
  }
  return output;
}

Sequences Recurrent::forward(Pass& pass, const Sequences& input, const RecurrentState& initial_state,
                             RecurrentState* final_state) {
  require_input(pass, *this, input, options_.input);
  const RecurrentShape& shape = work_->shape;
  require_state(pass, path(), shape, input.batch(), "initial", initial_state);
  PassState& state = pass.state();
  RecurrentEngine& engine = engine_for(pass, *this, rows_of(input));

  Kept kept{.input = input, .initial = initial_state, .gave_final_state = final_state != nullptr};
  kept.weights = weight_table<const float>(*this, shape, &Parameter::value);
  if (pass.training() && options_.weight_dropout > 0) {
    kept.dropped_weights = new_matrices(pass, shape);
    state.kernels().drop_matrices(
        state.arena,
        divert_recurrent(pass, path(), options_.weight_dropout, shape, kept.dropped_weights, kept.weights),
        false);
  }
  const RecurrentState last =
      new_state(pass, shape, input.batch(), kept.gave_final_state, kept.gave_final_state);
  kept.output = pass.tensor(input.values.shape().with(2, shape.output()));
  kept.mask = state.mask(*this, options_.dropout, options_.dropout_per_sequence);
  kept.tape = engine.forward(state.arena, {rows_of(input), kept.weights, input.values.data(),
                                           initial_state.h.data(), initial_state.c.data(), kept.output.data(),
                                           last.h.data(), last.c.data(), kept.mask, pass.training()});
  const Sequences output{drop(pass, kept.mask.at(shape.layers - 1), {kept.output, input.lengths}),
                         input.lengths};
  if (final_state != nullptr) *final_state = last;
  state.set_reversed(output, shape.output() - shape.state());
  return state.keep(*this, output, std::move(kept));
}

Tensor Recurrent::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  return backward(pass, output_gradient, wants_input_gradient, {}, nullptr);
}

Tensor Recurrent::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient,
                           const RecurrentState& final_gradient, RecurrentState* initial_gradient) {
  const auto kept = pass.state().recall<Kept>(*this, output_gradient);
  const RecurrentShape& shape = work_->shape;
  const int batch = kept.input.batch();
  require_state(pass, path(), shape, batch, "gradient of the final", final_gradient);
  if ((final_gradient.h || final_gradient.c) && !kept.gave_final_state) {
    throw InvalidArgument(
        concat("layer ", path(), " got a gradient for a final state that forward didn't give"));
  }
  PassState& state = pass.state();

  Tensor input_gradient = wants_input_gradient ? pass.tensor(kept.input.values.shape()) : Tensor();
  const bool wants_state = initial_gradient != nullptr;
  const RecurrentState first =
      new_state(pass, shape, batch, wants_state && kept.initial.h, wants_state && kept.initial.c);
  const Tensor undropped = drop(pass, kept.mask.at(shape.layers - 1), {output_gradient, kept.input.lengths});

  std::vector<CellWeights<float>> targets;
  if (!frozen()) targets = weight_table<float>(*this, shape, &Parameter::gradient);
  const Tensor of_dropped = kept.dropped_weights && !frozen() ? new_matrices(pass, shape) : Tensor();
  state.zero(of_dropped);
  auto diverted = divert_recurrent(pass, path(), options_.weight_dropout, shape, of_dropped, targets);
  std::function<void(int)> layer_done;
  if (state.gradients_ready && !frozen() && !of_dropped) {
    layer_done = [&](int layer) { state.gradients_ready(targets[layer * shape.directions].input); };
  }
  kept.tape->backward(state.arena,
                      {targets, undropped.data(), final_gradient.h.data(), final_gradient.c.data(),
                       input_gradient.data(), first.h.data(), first.c.data(), layer_done});
  for (DroppedMatrix& matrix : diverted) std::swap(matrix.from, matrix.to);
  state.kernels().drop_matrices(state.arena, diverted, true);
  if (wants_state) *initial_gradient = first;
  return input_gradient;
}

void define_recurrent(Registry& registry) {
  define_layer<Lstm, options_of, to_onnx, to_stream>(registry, "lstm");
  define_layer<Gru, options_of, to_onnx, to_stream>(registry, "gru");
}

}  // namespace trainer
