// Contexts and models.
#include <iterator>
#include <map>
#include <utility>

#include <trainer/export.hpp>
#include <trainer/layers.hpp>
#include <trainer/model_file.hpp>
#include <trainer/recurrent.hpp>

#include "c/boundary.hpp"
#include "internal/layer_description.hpp"
#include "internal/model_state.hpp"
#include "internal/registry.hpp"

using namespace trainer;
using namespace trainer::c;

namespace {

static_assert(TRAINER_LOG_INFO == static_cast<int>(LogLevel::info) &&
              TRAINER_LOG_WARNING == static_cast<int>(LogLevel::warning));

ContextOptions context_options(const trainer_context_options& given) {
  ContextOptions options{.device = std::string(text_or(given.device, "auto")),
                         .engine = parse_engine(text_or(given.engine, "auto")),
                         .precision = parse_precision(text_or(given.precision, "auto")),
                         .memory_limit = given.memory_limit,
                         .threads = given.threads,
                         .graphs = given.no_graphs == 0,
                         .recompute = given.recompute != 0};
  if (given.use_stream != 0) options.stream = given.stream;
  if (given.log != nullptr) {
    options.log = [log = given.log, user = given.user](LogLevel level, std::string_view message) {
      log(user, static_cast<std::int32_t>(level), std::string(message).c_str());
    };
  }
  return options;
}

template <class L, class... Options>
void add(trainer_model* model, const char* name, const Options&... options) {
  auto layer = std::make_unique<L>(options...);
  if (name != nullptr) layer->set_name(name);
  internal::LayerType::adopt(required(model, "model")->model.layers(), std::move(layer));
}

RecurrentOptions recurrent_options(const trainer_recurrent_options* options) {
  const trainer_recurrent_options given = read(required(options, "options"), "options");
  return {.input = given.input,
          .hidden = given.hidden,
          .layers = given.layers != 0 ? given.layers : 1,
          .bidirectional = given.bidirectional != 0,
          .dropout = given.dropout,
          .projection = given.projection};
}

trainer_model load_model(const trainer_context* context, const auto& source) {
  return {load(required(context, "context")->context, source), load_metadata(source)};
}

/// The model's tensor of that name, which must have `count` floats.
Tensor tensor_named(trainer_model* model, const char* name, std::size_t count) {
  const Model& own = required(model, "model")->model;
  for (const auto& tensors : {own.parameters(), own.carried_states()}) {
    const auto found = std::ranges::find(tensors, required(name, "name"), &NamedTensor::name);
    if (found == tensors.end()) continue;
    require(found->tensor.size() == count, name, " has ", found->tensor.size(), " values, not ", count);
    return found->tensor;
  }
  throw InvalidArgument(concat("the model has no tensor \"", name, '"'));
}

}  // namespace

trainer_status trainer_context_create(const trainer_context_options* options, trainer_context** context) {
  return create(context, "context", [&] { return Context(context_options(read(options, "options"))); });
}

void trainer_context_destroy(trainer_context* context) { delete context; }

const char* trainer_context_device(const trainer_context* context) {
  return context != nullptr ? context->context.device().c_str() : "";
}

trainer_status trainer_context_synchronize(trainer_context* context) {
  return guarded([&] { required(context, "context")->context.synchronize(); });
}

trainer_status trainer_context_trim(trainer_context* context) {
  return guarded([&] { required(context, "context")->context.trim(); });
}

trainer_status trainer_model_create(trainer_context* context, uint64_t seed, trainer_model** model) {
  return create(model, "model", [&] { return Model(required(context, "context")->context, {.seed = seed}); });
}

void trainer_model_destroy(trainer_model* model) { delete model; }

trainer_status trainer_model_add(trainer_model* model, const char* description) {
  return guarded([&] {
    Sequential& layers = required(model, "model")->model.layers();
    described(
        [&] { internal::add_layer(detail::Json::parse(required(description, "description")), layers); });
  });
}

trainer_status trainer_model_add_lstm(trainer_model* model, const char* name,
                                      const trainer_recurrent_options* options) {
  return guarded([&] { add<Lstm>(model, name, recurrent_options(options)); });
}

trainer_status trainer_model_add_gru(trainer_model* model, const char* name,
                                     const trainer_recurrent_options* options) {
  return guarded([&] { add<Gru>(model, name, recurrent_options(options)); });
}

trainer_status trainer_model_add_linear(trainer_model* model, const char* name, int32_t input,
                                        int32_t output) {
  return guarded([&] { add<Linear>(model, name, Linear::Options{input, output}); });
}

trainer_status trainer_model_add_embedding(trainer_model* model, const char* name, int32_t symbols,
                                           int32_t width) {
  return guarded([&] { add<Embedding>(model, name, Embedding::Options{symbols, width}); });
}

trainer_status trainer_model_add_dropout(trainer_model* model, float rate) {
  return guarded([&] { add<Dropout>(model, nullptr, Dropout::Options{rate}); });
}

trainer_status trainer_model_add_final_state(trainer_model* model) {
  return guarded([&] { add<FinalState>(model, nullptr); });
}

trainer_status trainer_model_add_mean_pool(trainer_model* model) {
  return guarded([&] { add<MeanPool>(model, nullptr); });
}

trainer_status trainer_model_set_frozen(trainer_model* model, int32_t layer, int32_t frozen) {
  return guarded([&] {
    const auto& layers = required(model, "model")->model.layers().children();
    require(layer >= 0 && layer < std::ssize(layers), "there is no layer ", layer, "; the model has ",
            layers.size(), ", from 0");
    layers[layer]->set_frozen(frozen != 0);
  });
}

trainer_status trainer_model_predict(trainer_model* model, const trainer_sequences* input, float* output,
                                     size_t count) {
  return guarded([&] {
    const Batch batch = batch_of(input);
    const Tensor into = Tensor::view(required(output, "output"), {static_cast<std::int64_t>(count)},
                                     batch["input"].values.location());
    required(model, "model")->model.predict(batch, into);
  });
}

trainer_status trainer_model_output_shape(trainer_model* model, const trainer_sequences* input,
                                          const char* name, int32_t shape[3]) {
  return guarded([&] {
    const Shape found =
        required(model, "model")->model.output_shape(batch_of(input), text_or(name, "output"));
    for (int axis = 0; axis < 3; ++axis) required(shape, "shape")[axis] = static_cast<int32_t>(found[axis]);
  });
}

trainer_status trainer_model_predict_all(trainer_model* model, const trainer_sequences* input,
                                         const trainer_output* outputs) {
  return guarded([&] {
    const Model& own = required(model, "model")->model;
    const Batch batch = batch_of(input);
    // All are checked before a carried state can move on.
    std::map<std::string_view, trainer_output> wanted;
    for (const trainer_output* next = required(outputs, "outputs"); next != nullptr;) {
      const trainer_output output = read(next, "an output");
      const std::string_view name = text_or(output.name, "output");
      require(wanted.emplace(name, output).second, '"', name, "\" is asked for twice");
      const Shape shape = own.output_shape(batch, name);
      require(std::cmp_equal(output.count, shape.elements()), '"', name, "\" is ", shape, ", not ",
              output.count, " values");
      required(output.values, "the values of an output");
      next = output.next;
    }
    const Batch found = own.predict_all(batch);
    for (const auto& [name, output] : wanted) {
      std::ranges::copy(found[name].values.values(), output.values);
      if (output.lengths != nullptr)
        std::ranges::copy(found[name].lengths.values<std::int32_t>(), output.lengths);
    }
  });
}

trainer_status trainer_model_tensor_count(trainer_model* model, int32_t* count) {
  return guarded([&] {
    const Model& own = required(model, "model")->model;
    *required(count, "count") = static_cast<int32_t>(own.parameters().size() + own.carried_states().size());
  });
}

trainer_status trainer_model_tensor_info(trainer_model* model, int32_t index, trainer_tensor_info* info) {
  return guarded([&] {
    check_size(required(info, "info")->size, "info");
    internal::ModelState& state = required(model, "model")->model.state();
    state.build();
    const std::ptrdiff_t parameters = std::ssize(state.entries), all = parameters + std::ssize(state.carried);
    require(index >= 0 && index < all, "there is no tensor ", index, "; the model has ", all, ", from 0");
    const auto* carried = index >= parameters ? &state.carried[index - parameters] : nullptr;
    const std::string& name = carried != nullptr ? carried->name : state.entries[index].name;
    const Shape& shape = carried != nullptr ? carried->state.shape() : state.entries[index].parameter->shape;
    write(info, {.name = name.c_str(),
                 .count = static_cast<std::size_t>(shape.elements()),
                 .shape = {shape[0], shape[1], shape[2], shape[3]},
                 .rank = shape.rank(),
                 .is_state = carried != nullptr ? 1 : 0});
  });
}

trainer_status trainer_model_get_tensor(trainer_model* model, const char* name, float* values, size_t count) {
  return guarded([&] {
    const Tensor tensor = tensor_named(model, name, count);
    model->model.context().copy(tensor, Tensor::view(required(values, "values"), tensor.shape()));
  });
}

trainer_status trainer_model_set_tensor(trainer_model* model, const char* name, const float* values,
                                        size_t count) {
  return guarded([&] {
    const Tensor tensor = tensor_named(model, name, count),
                 given = Tensor::view(required(values, "values"), tensor.shape());
    require(internal::is_finite(given), "the values for ", name, " hold an infinity or a NaN");
    model->model.context().copy(given, tensor);
  });
}

trainer_status trainer_model_reset_states(trainer_model* model) {
  return guarded([&] { required(model, "model")->model.reset_carried_states(); });
}

trainer_status trainer_model_warm_up(trainer_model* model, const trainer_sequences* input) {
  return guarded([&] { required(model, "model")->model.warm_up(batch_of(input)); });
}

trainer_status trainer_model_set_metadata(trainer_model* model, const char* key, const char* value) {
  return guarded([&] {
    Metadata& metadata = required(model, "model")->metadata;
    Metadata entry{{required(key, "key"), std::string(text_or(value, ""))}};
    internal::check_metadata(entry);
    metadata.erase(entry.begin()->first);
    if (value != nullptr) metadata.merge(entry);
  });
}

const char* trainer_model_metadata(const trainer_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  const auto found = model->metadata.find(key);
  return found != model->metadata.end() ? found->second.c_str() : nullptr;
}

const char* trainer_model_metadata_key(const trainer_model* model, int32_t index) {
  if (model == nullptr || index < 0 || index >= std::ssize(model->metadata)) return nullptr;
  return std::next(model->metadata.begin(), index)->first.c_str();
}

trainer_status trainer_model_save(const trainer_model* model, const char* path) {
  return guarded([&] {
    required(model, "model");
    save(model->model, required(path, "path"), model->metadata);
  });
}

trainer_status trainer_model_load(trainer_context* context, const char* path, trainer_model** model) {
  return create(model, "model",
                [&] { return load_model(context, std::filesystem::path(required(path, "path"))); });
}

trainer_status trainer_model_load_bytes(trainer_context* context, const void* bytes, size_t count,
                                        trainer_model** model) {
  return create(model, "model", [&] { return load_model(context, bytes_of(bytes, count)); });
}

trainer_status trainer_model_load_weights(trainer_model* model, const char* path, const char* prefix) {
  return guarded(
      [&] { load_weights(required(model, "model")->model, required(path, "path"), text_or(prefix, "")); });
}

trainer_status trainer_model_export(const trainer_model* model, const char* format, const char* path) {
  return guarded([&] {
    const std::string_view name = required(format, "format");
    require(name == "torch" || name == "onnx", "format must be torch or onnx, not \"", name, '"');
    export_model(required(model, "model")->model, name == "onnx" ? ExportFormat::onnx : ExportFormat::torch,
                 required(path, "path"));
  });
}
