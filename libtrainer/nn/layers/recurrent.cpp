#include <cmath>
#include <utility>

#include <trainer/detail/concat.hpp>
#include <trainer/recurrent.hpp>

#include "internal/pass_state.hpp"
#include "internal/recurrent_work.hpp"

namespace trainer {
namespace {

using detail::concat;
using internal::Cell;
using internal::CellWeights;
using internal::DropoutMask;
using internal::PassState;
using internal::RecurrentShape;
using internal::require_shape;
using internal::rows_of;

void check(const RecurrentOptions& options, bool gru) {
  constexpr int max_layers = 256;
  constexpr int max_hidden = 65536;
  internal::require_size("a recurrent layer's input", options.input);
  internal::require_rate("dropout", options.dropout);
  internal::require_rate("weight_dropout", options.weight_dropout);
  if (options.hidden < 1 || options.hidden > max_hidden) {
    throw InvalidArgument(concat("hidden must be from 1 to ", max_hidden, ", not ", options.hidden));
  }
  if (options.layers < 1 || options.layers > max_layers) {
    throw InvalidArgument(concat("layers must be from 1 to ", max_layers, ", not ", options.layers));
  }
  if (options.projection != 0 && gru) throw InvalidArgument("a GRU has no projection; use an LSTM");
  if (options.projection < 0 || options.projection >= options.hidden) {
    throw InvalidArgument(concat("projection must be from 0 to ", options.hidden - 1, ", below hidden, not ",
                                 options.projection));
  }
  if (options.carried_sequences != 0) internal::require_size("carried_sequences", options.carried_sequences);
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
  if (state.c && shape.cell == Cell::gru)
    throw InvalidArgument(concat("layer ", path, " is a GRU, which has no c"));
  if (state.h)
    require_shape(pass, path, concat(what, " h"), state.h, state_shape(shape, batch, shape.state()));
  if (state.c)
    require_shape(pass, path, concat(what, " c"), state.c, state_shape(shape, batch, shape.hidden));
}

RecurrentState new_state(const Pass& pass, const RecurrentShape& shape, int batch, bool with_h, bool with_c) {
  return {
      with_h ? pass.tensor(state_shape(shape, batch, shape.state())) : Tensor(),
      with_c && shape.cell == Cell::lstm ? pass.tensor(state_shape(shape, batch, shape.hidden)) : Tensor()};
}

DropoutMask output_mask(const Pass& pass, const std::string& path, const RecurrentOptions& options) {
  const auto scope = options.dropout_per_sequence ? DropoutMask::Scope::sequence : DropoutMask::Scope::step;
  return pass.state().mask(path, options.dropout, scope);
}

// Room for every cell's recurrent matrix, each aligned as engines expect: [cells, elements].
Tensor new_matrices(const Pass& pass, const RecurrentShape& shape) {
  const std::int64_t elements = std::int64_t{shape.gates()} * shape.hidden * shape.state();
  return pass.tensor({shape.layers * shape.directions, (elements + 15) / 16 * 16});
}

// Puts each cell's matrix of `dropped` in the place of its recurrent one, and returns the transfers from the
// one that was there.
template <class T>
std::vector<internal::DroppedMatrix> divert_recurrent(const Pass& pass, const std::string& path, float rate,
                                                      const RecurrentShape& shape, const Tensor& dropped,
                                                      std::vector<CellWeights<T>>& cells) {
  const DropoutMask mask = pass.state().mask(path + ".weight_hh", rate, DropoutMask::Scope::weights);
  std::vector<internal::DroppedMatrix> matrices;
  for (int cell = 0; dropped && cell < std::ssize(cells); ++cell) {
    float* own = dropped.slice(cell, 1).data();
    matrices.push_back({shape.gates() * shape.hidden, shape.state(), mask.at(cell),
                        const_cast<float*>(std::exchange(cells[cell].recurrent, own)), own});
  }
  return matrices;
}

internal::CarriedState carried_view(const Pass& pass, const Tensor& carried, int batch) {
  const Shape& shape = carried.shape();
  return {static_cast<int>(shape[0]), static_cast<int>(shape[1]), batch,
          static_cast<int>(shape[2]), pass.state().inputs,        carried.data()};
}

}  // namespace

Recurrent::Recurrent(const Options& options, bool gru) : options_(options), work_(std::make_unique<Work>()) {
  check(options, gru);
  const RecurrentShape shape{gru ? Cell::gru : Cell::lstm, options.input,  options.hidden,
                             options.projection,           options.layers, options.bidirectional ? 2 : 1};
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

  model();
  internal::require_features(pass, path(), input, options_.input);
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
  const RecurrentState initial = new_state(pass, work_->shape, input.batch(), true, true);
  for (const auto part : {&RecurrentState::h, &RecurrentState::c}) {
    if (!(carried.*part)) continue;
    state.kernels().load_state(state.arena, carried_view(pass, carried.*part, input.batch()), restart,
                               (initial.*part).data());
  }
  RecurrentState final_state;
  Sequences output = forward(pass, input, initial, &final_state);
  for (const auto part : {&RecurrentState::h, &RecurrentState::c}) {
    if (!(carried.*part)) continue;
    state.kernels().store_state(state.arena, carried_view(pass, carried.*part, input.batch()),
                                (final_state.*part).data());
  }
  return output;
}

Sequences Recurrent::forward(Pass& pass, const Sequences& input, const RecurrentState& initial_state,
                             RecurrentState* final_state) {
  model();
  const RecurrentShape& shape = work_->shape;
  internal::require_features(pass, path(), input, options_.input);
  require_state(pass, path(), shape, input.batch(), "initial", initial_state);
  PassState& state = pass.state();

  Work::Kept kept{.input = input, .initial = initial_state, .gave_final_state = final_state != nullptr};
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
  Tensor output = kept.output = pass.tensor(input.values.shape().with(2, shape.output()));
  const DropoutMask mask = output_mask(pass, path(), options_);
  kept.tape =
      work_->engine->forward(state.arena, {rows_of(input), kept.weights, input.values.data(),
                                           initial_state.h.data(), initial_state.c.data(), output.data(),
                                           last.h.data(), last.c.data(), mask, pass.training()});
  if (mask.rate > 0) {
    output = pass.tensor(output.shape());
    state.kernels().dropout(state.arena, rows_of(input), shape.output(), mask.at(shape.layers - 1),
                            kept.output.data(), output.data());
  }
  if (pass.training()) work_->kept = std::move(kept);
  if (final_state != nullptr) *final_state = last;
  state.reversed_features = shape.output() - shape.state();
  return {output, input.lengths};
}

Tensor Recurrent::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  return backward(pass, output_gradient, wants_input_gradient, {}, nullptr);
}

Tensor Recurrent::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient,
                           const RecurrentState& final_gradient, RecurrentState* initial_gradient) {
  const Work::Kept kept = std::exchange(work_->kept, {});
  internal::require_forward(pass, path(), static_cast<bool>(kept.output));
  const RecurrentShape& shape = work_->shape;
  const int batch = kept.input.batch();
  require_shape(pass, path(), "output gradient", output_gradient, kept.output.shape());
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
  Tensor undropped = output_gradient;
  if (const DropoutMask mask = output_mask(pass, path(), options_); mask.rate > 0) {
    undropped = pass.tensor(output_gradient.shape());
    state.kernels().dropout(state.arena, rows_of(kept.input), shape.output(), mask.at(shape.layers - 1),
                            output_gradient.data(), undropped.data());
  }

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
  for (internal::DroppedMatrix& matrix : diverted) std::swap(matrix.from, matrix.to);
  state.kernels().drop_matrices(state.arena, diverted, true);
  if (wants_state) *initial_gradient = first;
  return input_gradient;
}

}  // namespace trainer
