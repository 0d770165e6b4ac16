#include <algorithm>
#include <cmath>
#include <utility>

#include "internal/layer_support.hpp"
#include "internal/recomputation.hpp"
#include "internal/recurrent_work.hpp"

namespace trainer {
namespace {

struct Kept {
  std::unique_ptr<RecurrentTape> tape;
  Shape input_shape;
  Tensor lengths;
  Tensor input;   ///< Only if the tape reads it.
  Tensor output;  ///< Likewise; before the last layer's dropout.
  RecurrentState initial;
  bool gave_final_state = false;
  DropoutMask mask;
  std::vector<CellWeights<const void>> weights;
  Tensor dropped_weights;  ///< The recurrent matrices after dropout, or none.
  int initial_link = -1;   ///< Of the named states.
  int final_link = -1;
};

void check(const RecurrentOptions& options) {
  require_rate("dropout", options.dropout);
  require_rate("weight_dropout", options.weight_dropout);
  if (options.carried_sequences != 0) require_size("carried_sequences", options.carried_sequences);
  require(options.carried_sequences == 0 || options.initial_state.empty(),
          "a layer starts from its carried state or from an initial_state, not both");
  if (!options.final_state.empty()) require_output_name("a final_state", std::string(options.final_state));
  require(options.carried_sequences == 0 || !options.bidirectional,
          "a bidirectional layer can't carry state: its reverse direction starts in the future");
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
  require(!state.c || shape.has_cell_state(), "layer ", path, " is a ", traits_of(shape.cell).name,
          ", which has no c");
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
  require_within_bounds(layer.path(), rows,
                        work.engines.at({state.precision.usual, false})->max_batch(rows.steps));
  const bool recomputes = pass.training() && (state.recomputes || layer.options().recompute);
  const Precision precision =
      pass.training() ? state.precision.of_recurrent_training(rows.batch) : state.precision.usual;
  std::unique_ptr<RecurrentEngine>& engine = work.engines[{precision, recomputes}];
  if (!engine) {
    engine = recomputes ? make_recomputing_engine(state.backend, work.shape, precision)
                        : state.backend.make_engine(work.shape, precision);
  }
  return *engine;
}

// Room for every cell's recurrent matrix, each aligned as engines expect: [cells, elements].
Tensor new_matrices(const Pass& pass, const RecurrentShape& shape) {
  const std::int64_t elements = std::int64_t{shape.gates()} * shape.hidden * shape.state();
  return pass.tensor({shape.layers * shape.directions, (elements + 15) / 16 * 16});
}

// Puts each cell's matrix of `dropped` in the place of its recurrent one, and returns the copies that
// drop the weights into it, or that add its gradient to the true one.
template <class T>
std::vector<RowCopy> divert_recurrent(const Pass& pass, const std::string& path, float rate,
                                      const RecurrentShape& shape, const Tensor& dropped,
                                      std::vector<CellWeights<T>>& cells) {
  const DropoutMask mask{pass.state().inputs, hash_name(path + ".weight_hh"), rate,
                         DropoutMask::Scope::weights};
  const Rows rows{1, shape.gates() * shape.hidden};
  const int width = shape.state();
  std::vector<RowCopy> copies;
  for (int cell = 0; dropped && cell < std::ssize(cells); ++cell) {
    float* own = dropped.slice(cell, 1).data();
    auto* given = floats(std::exchange(cells[cell].recurrent, own));
    if constexpr (std::is_const_v<T>) {
      copies.push_back({rows, width, {given, width}, {own, width}, mask.at(cell)});
    } else {
      copies.push_back({rows, width, {own, width}, {given, width}, mask.at(cell), nullptr, false, true});
    }
  }
  return copies;
}

/// Where h and c lie in a state that is one value for each sequence, [1, batch, cells * (h + c)].
std::array<View, 2> parts_of(const Tensor& packed, const RecurrentShape& shape) {
  const std::int64_t size = packed.shape()[2], cells = std::int64_t{shape.layers} * shape.directions;
  return {View{packed.data(), shape.state(), size},
          View{packed.data() + cells * shape.state(), shape.hidden, size}};
}

RecurrentState unpack(const Pass& pass, const RecurrentShape& shape, const Tensor& packed) {
  if (!packed) return {};
  const Rows rows{shape.layers * shape.directions, static_cast<int>(packed.shape()[1])};
  const auto [h, c] = parts_of(packed, shape);
  const auto copy = [&](const View& from, int width) {
    return map(pass, {state_shape(shape, rows.batch, width), {}}, {Read{from, rows}}).values;
  };
  return {copy(h, shape.state()), shape.has_cell_state() ? copy(c, shape.hidden) : Tensor()};
}

Tensor pack(const Pass& pass, const Recurrent& layer, const RecurrentState& parts) {
  if (!parts.h) return {};
  Tensor packed = pass.tensor({1, parts.h.shape()[1], layer.state_size()});
  const auto [h, c] = parts_of(packed, layer.work().shape);
  for (const auto& [from, to] : {std::pair(Sequences{parts.h}, h), {Sequences{parts.c}, c}}) {
    if (from.values) pass.state().run(op::Map{rows_of(from), from.features(), {read_of(from)}, to});
  }
  return packed;
}

/// A field of flags for the input; null if `field` is.
const std::int32_t* flags_of(const Sequences* field, std::string_view name, const Shape& shape) {
  if (field == nullptr) return nullptr;
  const Tensor& flags = field->values;
  require(flags.dtype() == DType::int32 && flags.shape() == shape, "the batch's field \"", name,
          "\" must be int32 ", shape, ", not ", name_of(flags.dtype()), flags.shape());
  return flags.data<std::int32_t>();
}

RecurrentState load_carried(const Pass& pass, const Recurrent& layer, int batch) {
  PassState& state = pass.state();
  state.demands.max_sequences = std::min(state.demands.max_sequences, layer.options().carried_sequences);
  const std::int32_t* restart = flags_of(pass.batch().find("restart"), "restart", {1, batch});
  const auto load = [&](const Tensor& all) {
    return all ? map(pass, {all.shape().with(1, batch), {}}, {LoadState{view_of(all), state.inputs, restart}})
                     .values
               : Tensor();
  };
  const RecurrentState& carried = layer.work().carried[static_cast<int>(state.carried)];
  return {load(carried.h), load(carried.c)};
}

void store_carried(const Pass& pass, const Recurrent& layer, const RecurrentState& last) {
  const PassState& state = pass.state();
  const RecurrentState& carried = layer.work().carried[static_cast<int>(state.carried)];
  for (const auto& [from, to] : {std::pair(Sequences{last.h}, carried.h), {Sequences{last.c}, carried.c}}) {
    if (to)
      for_rows(pass, rows_of(from), from.features(),
               {StoreState{view_of(from.values), view_of(to), state.inputs}});
  }
}

OptionList recurrent_options(RecurrentOptions& options) {
  return {{"input", &options.input},
          {"hidden", &options.hidden},
          {"layers", &options.layers},
          {"bidirectional", &options.bidirectional},
          {"dropout", &options.dropout},
          {"dropout_per_sequence", &options.dropout_per_sequence},
          {"weight_dropout", &options.weight_dropout},
          {"projection", &options.projection},
          {"carried_sequences", &options.carried_sequences},
          {"orthogonal", &options.orthogonal},
          {"resets", &options.resets, Option::Saved::if_set},
          {"initial_state", &options.initial_state, Option::Saved::if_set},
          {"final_state", &options.final_state, Option::Saved::if_set},
          {"recompute", &options.recompute, Option::Saved::never}};
}

}  // namespace

void internal::check_stack(const RecurrentShape& shape) {
  require_size("a recurrent layer's input", shape.input);
  require_range("hidden", shape.hidden, 1, 65536);
  require_range("layers", shape.layers, 1, 256);
  const CellTraits traits = traits_of(shape.cell);
  require(shape.projection == 0 || traits.may_project, "a ", traits.name, " has no projection; use an LSTM");
  require(shape.projection >= 0 && shape.projection < shape.hidden, "projection must be from 0 to ",
          shape.hidden - 1, ", below hidden, not ", shape.projection);
}

Lstm::Lstm(const Options& options) : Recurrent(options, Cell::lstm) {}
Gru::Gru(const Options& options) : Recurrent(options, Cell::gru) {}

Recurrent::Recurrent(const Options& options, Cell cell)
    : options_(options), work_(std::make_unique<RecurrentWork>()) {
  const RecurrentShape shape{
      cell, options.input, options.hidden, options.projection, options.layers, options.bidirectional ? 2 : 1};
  check_stack(shape);
  check(options);
  work_->shape = shape;
  work_->names = {std::string(options.resets), std::string(options.initial_state),
                  std::string(options.final_state)};
  options_.resets = work_->names[0];
  options_.initial_state = work_->names[1];
  options_.final_state = work_->names[2];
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

int Recurrent::state_size() const {
  const RecurrentShape& shape = work_->shape;
  return shape.layers * shape.directions * (shape.state() + (shape.has_cell_state() ? shape.hidden : 0));
}

Sequences Recurrent::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, options_.input);
  PassState& state = pass.state();
  const bool carries = options_.carried_sequences > 0, names_last = !options_.final_state.empty();
  RecurrentState first = carries ? load_carried(pass, *this, input.batch()) : RecurrentState(), last;
  PassState::Found given;
  if (!options_.initial_state.empty()) {
    given = state.read(*this, options_.initial_state);
    require_shape(pass, path(), concat("initial state \"", options_.initial_state, '"'), given.value.values,
                  {1, input.batch(), state_size()});
    first = unpack(pass, work_->shape, given.value.lengths ? cleared(pass, given.value) : given.value.values);
  }
  Sequences output = forward(pass, input, first, carries || names_last ? &last : nullptr);
  if (carries && !state.is_trial) store_carried(pass, *this, last);
  const int final_link =
      names_last ? state.publish(*this, std::string(options_.final_state), {pack(pass, *this, last)}) : -1;
  if (Kept* kept = state.latest<Kept>(*this)) kept->initial_link = given.link, kept->final_link = final_link;
  return output;
}

Sequences Recurrent::forward(Pass& pass, const Sequences& input, const RecurrentState& initial_state,
                             RecurrentState* final_state) {
  require_input(pass, *this, input, options_.input);
  const RecurrentShape& shape = work_->shape;
  require_state(pass, path(), shape, input.batch(), "initial", initial_state);
  PassState& state = pass.state();
  RecurrentEngine& engine = engine_for(pass, *this, rows_of(input));

  const Sequences* flags = options_.resets.empty() ? nullptr : &pass.batch()[options_.resets];
  const std::int32_t* resets = flags_of(flags, options_.resets, {input.steps(), input.batch()});

  Kept kept{.input_shape = input.values.shape(),
            .lengths = input.lengths,
            .initial = initial_state,
            .gave_final_state = final_state != nullptr};
  kept.weights = weight_table<const void>(*this, shape, &Parameter::value);
  if (pass.training() && options_.weight_dropout > 0) {
    kept.dropped_weights = new_matrices(pass, shape);
    state.run(
        divert_recurrent(pass, path(), options_.weight_dropout, shape, kept.dropped_weights, kept.weights));
  }
  const RecurrentState last =
      new_state(pass, shape, input.batch(), kept.gave_final_state, kept.gave_final_state);
  kept.output = pass.tensor(input.values.shape().with(2, shape.output()));
  kept.mask = state.mask(*this, options_.dropout, options_.dropout_per_sequence);
  kept.tape = engine.forward(state.arena, {rows_of(input), kept.weights, input.values.data(),
                                           initial_state.h.data(), initial_state.c.data(), kept.output.data(),
                                           last.h.data(), last.c.data(), kept.mask, pass.training(), resets});
  const Sequences output{drop(pass, kept.mask.at(shape.layers - 1), {kept.output, input.lengths}),
                         input.lengths};
  if (kept.tape && kept.tape->reads_input()) kept.input = input.values;
  if (kept.tape && !kept.tape->reads_output()) kept.output = {};
  if (final_state != nullptr) *final_state = last;
  state.set_reversed(output, shape.output() - shape.state());
  return state.keep(*this, output, std::move(kept));
}

Tensor Recurrent::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  PassState& state = pass.state();
  const Kept* kept = state.latest<Kept>(*this);
  const int initial_link = kept != nullptr ? kept->initial_link : -1;
  const RecurrentState last =
      unpack(pass, work_->shape, state.take_gradient(kept != nullptr ? kept->final_link : -1));
  RecurrentState first;
  Tensor gradient =
      backward(pass, output_gradient, wants_input_gradient, last, initial_link >= 0 ? &first : nullptr);
  state.add_gradient(initial_link, pack(pass, *this, first));
  return gradient;
}

Tensor Recurrent::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient,
                           const RecurrentState& final_gradient, RecurrentState* initial_gradient) {
  const auto kept = pass.state().recall<Kept>(*this, output_gradient);
  const RecurrentShape& shape = work_->shape;
  const auto batch = static_cast<int>(kept.input_shape[1]);
  require_state(pass, path(), shape, batch, "gradient of the final", final_gradient);
  require((!final_gradient.h && !final_gradient.c) || kept.gave_final_state, "layer ", path(),
          " got a gradient for a final state that forward didn't give");
  if (!output_gradient && !final_gradient.h && !final_gradient.c) {
    if (initial_gradient != nullptr) *initial_gradient = {};
    return {};
  }
  PassState& state = pass.state();

  Tensor input_gradient = wants_input_gradient ? pass.tensor(kept.input_shape) : Tensor();
  const bool wants_state = initial_gradient != nullptr;
  const RecurrentState first =
      new_state(pass, shape, batch, wants_state && kept.initial.h, wants_state && kept.initial.c);
  const Tensor undropped = output_gradient
                               ? drop(pass, kept.mask.at(shape.layers - 1), {output_gradient, kept.lengths})
                               : pass.tensor(kept.input_shape.with(2, shape.output()));
  if (!output_gradient) state.zero(undropped);

  std::vector<CellWeights<void>> targets;
  if (!frozen()) targets = weight_table<void>(*this, shape, &Parameter::gradient);
  const Tensor of_dropped = kept.dropped_weights && !frozen() ? new_matrices(pass, shape) : Tensor();
  state.zero(of_dropped);
  const auto diverted = divert_recurrent(pass, path(), options_.weight_dropout, shape, of_dropped, targets);
  std::function<void(int)> layer_done;
  if (state.gradients_ready && !frozen() && !of_dropped) {
    layer_done = [&](int layer) { state.gradients_ready(floats(targets[layer * shape.directions].input)); };
  }
  kept.tape->backward(state.arena,
                      {targets, undropped.data(), final_gradient.h.data(), final_gradient.c.data(),
                       input_gradient.data(), first.h.data(), first.c.data(), layer_done});
  state.run(diverted);
  if (wants_state) *initial_gradient = first;
  return input_gradient;
}

void define_recurrent(Registry& registry) {
  define_layer<Lstm, void, recurrent_options, recurrent_to_onnx, recurrent_to_stream>(registry, "lstm");
  define_layer<Gru, void, recurrent_options, recurrent_to_onnx, recurrent_to_stream>(registry, "gru");
}

}  // namespace trainer
