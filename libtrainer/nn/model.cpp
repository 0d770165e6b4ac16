#include <algorithm>
#include <set>
#include <utility>

#include <trainer/detail/concat.hpp>
#include <trainer/model.hpp>

#include "internal/context_state.hpp"
#include "internal/model_state.hpp"
#include "internal/recurrent_work.hpp"

namespace trainer {

using detail::concat;

namespace internal {

ModelState::ModelState(Context on, const ModelOptions& chosen)
    : context(std::move(on)),
      options(chosen),
      prediction(*this, Mode::infer, [this](Pass& pass) { return std::vector{forward(pass).values}; }),
      recomputes(context.options().recompute) {}

Sequences ModelState::forward(Pass& pass) {
  const Sequences* input = pass.batch().find("input");
  Sequences output = layers.forward(pass, input != nullptr ? *input : Sequences{});
  require_features(pass, "output", output, 0);
  return output;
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
  precision = backend.choose_precision(shapes);
  std::set<std::string_view> names;
  carried_states.clear();
  for (Recurrent* layer : recurrent) {
    RecurrentWork& work = layer->work();
    backend.with_device([&] { work.engine = backend.make_engine(work.shape, precision); });
    names.insert(work.engine->name());
    const int streams = layer->options().carried_sequences;
    for (int mode = 0; mode < 2 && streams > 0; ++mode) {
      const auto carry = [&](const char* name, int width) {
        carried_states.push_back(
            {concat(layer->path_, mode == 0 ? ".train." : ".infer.", name),
             context.tensor({work.shape.layers, streams, width}, DType::float32, Use::activations)});
        return carried_states.back().tensor;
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
  if (layers.children().empty()) throw InvalidArgument("the model has no layers");
  entries.clear();
  std::vector<Layer*> all;
  collect(layers, all);
  std::set<std::string_view> names;
  for (const Entry& entry : entries) {
    if (!names.insert(entry.name).second) {
      throw InvalidArgument(
          concat("two parameters are named ", entry.name, "; give their layers other names"));
    }
  }
  make_engines(all);

  const std::int64_t total = entries.empty() ? 0 : entries.back().range.first + entries.back().range.count;
  Tensor new_values = context.tensor({total}, DType::float32, Use::parameters);
  Tensor new_gradients = context.tensor({total}, DType::float32, Use::gradients);
  const auto part_of = [](const Tensor& flat, const Entry& entry) {
    return flat.slice(entry.range.first, entry.parameter->shape.elements()).reshaped(entry.parameter->shape);
  };
  for (const Entry& entry : entries) {
    context.copy(draw_parameter(*entry.parameter, mix(hash_name(entry.name), options.seed)),
                 part_of(new_values, entry));
  }
  values = std::move(new_values);
  gradients = std::move(new_gradients);
  for (const Entry& entry : entries) {
    entry.parameter->value = part_of(values, entry);
    entry.parameter->gradient = part_of(gradients, entry);
  }
  for (Layer* layer : all) layer->model_ = this;
  built = true;
}

std::vector<Range> ModelState::trainable() const {
  std::vector<Range> ranges;
  for (const Entry& entry : entries) {
    if (entry.layer->frozen()) continue;
    if (!ranges.empty() && ranges.back().first + ranges.back().count == entry.range.first) {
      ranges.back().count += entry.range.count;
    } else {
      ranges.push_back(entry.range);
    }
  }
  return ranges;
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
void Model::clear_gradients() const { clear(context(), built(*this).gradients); }
std::vector<NamedTensor> Model::carried_states() const { return built(*this).carried_states; }
std::string Model::engine() const { return built(*this).engine; }
Precision Model::precision() const { return built(*this).precision; }

void Model::reset_carried_states() const {
  for (const NamedTensor& state : built(*this).carried_states) clear(context(), state.tensor);
}

Tensor Model::predict(const Batch& batch) const {
  Tensor output;
  state_->prediction.run_and_gather(batch,
                                    [&](std::size_t, const Shape& shape) { return output = Tensor(shape); });
  return output;
}

void Model::predict(const Batch& batch, const Tensor& output) const {
  if (output.location() == Location::device && context().location() == Location::host) {
    throw InvalidArgument("the output lies in device memory, but the context runs on the CPU");
  }
  state_->prediction.run_and_gather(
      batch,
      [&](std::size_t, const Shape& shape) {
        if (output.dtype() != DType::float32 ||
            static_cast<std::int64_t>(output.size()) != shape.elements()) {
          throw InvalidArgument(
              concat("the output must be float ", shape.to_string(), ", not ", output.shape().to_string()));
        }
        return output;
      },
      /*zeroed=*/false);
}

}  // namespace trainer
