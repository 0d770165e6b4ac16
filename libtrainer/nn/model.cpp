#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include <trainer/custom.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/layers.hpp>
#include <trainer/model.hpp>

#include "internal/context_state.hpp"
#include "internal/layer_support.hpp"
#include "internal/model_state.hpp"
#include "internal/recurrent_work.hpp"

namespace trainer {

namespace internal {

ModelState::ModelState(Context on, const ModelOptions& chosen)
    : context(std::move(on)),
      options(chosen),
      prediction(*this, Mode::infer, [this](Pass& pass) { return std::vector{forward(pass).values}; }),
      all_outputs(*this, Mode::infer, [this](Pass& pass) { return list_outputs(pass); }),
      warming(*this, Mode::infer,
              [this](Pass& pass) {
                pass.state().carried = Mode::train;
                forward(pass);
                return std::vector<Tensor>();
              }),
      recomputes(context.options().recompute) {}

Sequences ModelState::forward(Pass& pass) {
  const Sequences* input = pass.batch().find("input");
  Sequences output = layers.forward(pass, input != nullptr ? *input : Sequences{});
  require_features(pass, "output", output, 0);
  PassState& state = pass.state();
  state.demands.ignores_restart = pass.batch().find("restart") != nullptr && carried.empty() &&
                                  unguarded_layers.empty() &&
                                  std::ranges::count(state.fields_read, "restart") == 0;
  return output;
}

std::vector<Tensor> ModelState::list_outputs(Pass& pass) {
  std::vector<std::string> names{"output"};
  std::vector<Sequences> outputs{forward(pass)};
  for (const PassState::Named& named : pass.state().named) {
    if (std::ranges::count(names, named.name) == 0)
      outputs.push_back(pass.state().find(names.emplace_back(named.name)).value);
  }
  std::vector<Tensor> results;
  for (const Sequences& output : outputs) {
    results.push_back(cleared(pass, output));  // an input's padding may hold anything
    results.push_back(lengths_after(pass, rows_of(output)).reshaped({1, output.batch()}));
  }
  output_names = std::move(names);
  return results;
}

bool is_finite(const Tensor& values) {
  return std::ranges::all_of(values.values(), [](float value) { return std::isfinite(value); });
}

void ModelState::require_finite(std::string_view what) const {
  for (const Entry& entry : entries) {
    const Tensor& value = entry.parameter->value;
    require(is_finite(value.location() == Location::host ? value : context.download(value)), "can't ", what,
            " a model whose ", entry.name,
            " is infinite or NaN; go back to earlier weights, and lower the learning rate");
  }
}

void ModelState::collect(Layer& layer, std::vector<Layer*>& all) {
  all.push_back(&layer);
  const std::string prefix = layer.path_.empty() ? "" : layer.path_ + ".";
  for (Parameter& parameter : layer.parameters_) {
    const std::int64_t first = entries.empty() ? 0 : entries.back().range.first + entries.back().range.count;
    const std::int64_t count = (parameter.shape.elements() + 15) / 16 * 16;
    entries.push_back({prefix + parameter.name, &layer, &parameter, {first, count}});
  }
  for (std::size_t i = 0; i < layer.children_.size(); ++i) {
    Layer& child = *layer.children_[i];
    child.path_ = prefix + (child.name_.empty() ? std::to_string(i) : child.name_);
    collect(child, all);
  }
}

void ModelState::make_engines(const std::vector<Layer*>& all) {
  std::vector<Recurrent*> recurrent;
  std::vector<RecurrentShape> shapes;
  for (Layer* layer : all) {
    if (auto* found = dynamic_cast<Recurrent*>(layer)) {
      recurrent.push_back(found);
      shapes.push_back(found->work().shape);
    }
  }
  Backend& backend = context.state().backend();
  precision = {backend.choose_precision(shapes), backend.max_narrow_batch(shapes)};
  std::set<std::string_view> names;
  carried.clear();
  for (Recurrent* layer : recurrent) {
    RecurrentWork& work = layer->work();
    std::unique_ptr<RecurrentEngine>& engine = work.engines[{precision.usual, false}];
    backend.with_device([&] { engine = backend.make_engine(work.shape, precision.usual); });
    names.insert(engine->name());
    const int streams = layer->options().carried_sequences;
    for (int mode = 0; mode < 2 && streams > 0; ++mode) {
      const auto carry = [&](const char* name, int width) {
        const auto zeros = [&] {
          return context.tensor({work.shape.layers, streams, width}, DType::float32, Use::activations);
        };
        carried.push_back({concat(layer->path_, mode == 0 ? ".train." : ".infer.", name),
                           static_cast<Mode>(mode), zeros(), zeros()});
        return carried.back().state;
      };
      work.carried[mode].h = carry("h", work.shape.state());
      if (work.shape.has_cell_state()) work.carried[mode].c = carry("c", work.shape.hidden);
    }
  }
  if (names.empty()) {
    engine = context.location() == Location::host ? "cpu" : "none";
  } else {
    engine = names.size() > 1 ? "cudnn+fused" : *names.begin();
  }
}

void ModelState::build() {
  if (built) return;
  require(!layers.children().empty(), "the model has no layers");
  entries.clear();
  std::vector<Layer*> all;
  collect(layers, all);
  std::set<std::string_view> names;
  for (const Entry& entry : entries) {
    require(names.insert(entry.name).second, "two parameters are named ", entry.name,
            "; give their layers other names");
  }
  make_engines(all);
  unguarded_layers.clear();
  for (const Layer* layer : all) {
    if (Registry::get().find(*layer) == nullptr && dynamic_cast<const CustomLayer*>(layer) == nullptr)
      unguarded_layers.push_back(layer);
  }
  runs_unguarded_code = runs_unguarded_code || !unguarded_layers.empty();

  const std::int64_t total = entries.empty() ? 0 : entries.back().range.first + entries.back().range.count;
  Tensor new_values = context.tensor({total}, DType::float32, Use::parameters);
  Tensor new_gradients = context.tensor({total}, DType::float32, Use::gradients);
  for (Entry& entry : entries) {
    const auto* embedding = dynamic_cast<const Embedding*>(entry.layer);
    if (embedding != nullptr && embedding->options().sparse_updates)
      entry.rows_in_use = context.tensor({entry.parameter->shape[0]}, DType::float32, Use::gradients);
    context.copy(draw_parameter(*entry.parameter, mix(hash_name(entry.name), options.seed)),
                 entry.in(new_values));
  }
  values = std::move(new_values);
  gradients = std::move(new_gradients);
  for (const Entry& entry : entries) {
    entry.parameter->value = entry.in(values);
    entry.parameter->gradient = entry.in(gradients);
  }
  for (Layer* layer : all) layer->model_ = this;
  built = true;
}

}  // namespace internal

namespace {

internal::ModelState& built(const Model& model) {
  model.state().build();
  return model.state();
}

std::vector<NamedTensor> list(const Model& model, Tensor Parameter::* member) {
  std::vector<NamedTensor> tensors;
  for (const auto& entry : built(model).entries) tensors.push_back({entry.name, entry.parameter->*member});
  return tensors;
}

void clear(const Context& context, const Tensor& tensor) {
  if (tensor.size() > 0) context.state().backend().zero(tensor.address(), tensor.bytes());
}

}  // namespace

Model::Model(Context context, const ModelOptions& options)
    : state_(std::make_shared<internal::ModelState>(std::move(context), options)) {}

const Context& Model::context() const { return state_->context; }
const ModelOptions& Model::options() const { return state_->options; }
Sequential& Model::layers() const { return state_->layers; }
std::vector<NamedTensor> Model::parameters() const { return list(*this, &Parameter::value); }
std::vector<NamedTensor> Model::gradients() const { return list(*this, &Parameter::gradient); }
std::string Model::engine() const { return built(*this).engine; }
Precision Model::precision() const { return built(*this).precision.usual; }
Precision Model::training_precision(int batch) const {
  return built(*this).precision.of_recurrent_training(batch);
}

void Model::clear_gradients() const {
  clear(context(), built(*this).gradients);
  for (const auto& entry : state_->entries) clear(context(), entry.rows_in_use);
}

std::vector<NamedTensor> Model::carried_states() const {
  std::vector<NamedTensor> tensors;
  for (const auto& carried : built(*this).carried) tensors.push_back({carried.name, carried.state});
  return tensors;
}

void Model::reset_carried_states() const {
  for (const auto& carried : built(*this).carried) clear(context(), carried.state);
}

Tensor Model::predict(const Batch& batch) const {
  Tensor output;
  state_->prediction.run_and_gather(batch,
                                    [&](std::size_t, const Shape& shape) { return output = Tensor(shape); });
  return output;
}

void Model::predict(const Batch& batch, const Tensor& output) const {
  require(output.location() != Location::device || context().location() != Location::host,
          "the output lies in device memory, but the context runs on the CPU");
  state_->prediction.run_and_gather(
      batch,
      [&](std::size_t, const Shape& shape) {
        require(
            output.dtype() == DType::float32 && static_cast<std::int64_t>(output.size()) == shape.elements(),
            "the output must be float ", shape, ", not ", output.shape());
        return output;
      },
      /*zeroed=*/false);
}

Batch Model::predict_all(const Batch& batch) const {
  // The result is put together first, so that nothing can fail once carried states have moved on.
  Batch outputs;
  Tensor values;
  state_->all_outputs.run_and_gather(batch, [&](std::size_t index, const Shape& shape) {
    if (index % 2 == 0) return values = Tensor(shape);
    Tensor lengths({batch.size()}, DType::int32);
    outputs.set(state_->output_names[index / 2], {values, lengths});
    return lengths;
  });
  return outputs;
}

Shape Model::output_shape(const Batch& batch, std::string_view name) const {
  const std::vector<Shape> shapes = state_->all_outputs.result_shapes(batch, 1);
  const auto found = std::ranges::find(state_->output_names, name);
  require(found != state_->output_names.end(), "the model has no output \"", name, '"');
  return shapes[2 * (found - state_->output_names.begin())];
}

void Model::warm_up(const Batch& batch) const {
  require(!built(*this).carried.empty(),
          "no layer carries a state to warm up; set a recurrent layer's carried_sequences");
  state_->warming.run_and_gather(batch, {});
}

}  // namespace trainer
