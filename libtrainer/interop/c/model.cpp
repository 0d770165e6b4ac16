// Contexts and models.
#include <trainer/export.hpp>
#include <trainer/layers.hpp>
#include <trainer/model_file.hpp>
#include <trainer/recurrent.hpp>

#include "c/boundary.hpp"

using namespace trainer;
using namespace trainer::c;
using detail::concat;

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
void add(trainer_model* model, const char* name, Options... options) {
  L& layer = required(model, "model")->model.add<L>(options...);
  if (name != nullptr) layer.set_name(name);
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

}  // namespace

trainer_status trainer_context_create(const trainer_context_options* options, trainer_context** context) {
  return guarded([&] {
    required(context, "context");
    *context = new trainer_context{Context(context_options(read(options, "options")))};
  });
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
  return guarded([&] {
    required(model, "model");
    *model = new trainer_model{Model(required(context, "context")->context, {.seed = seed})};
  });
}

void trainer_model_destroy(trainer_model* model) { delete model; }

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
    if (layer < 0 || layer >= std::ssize(layers))
      throw InvalidArgument(
          concat("there is no layer ", layer, "; the model has ", layers.size(), ", from 0"));
    layers[layer]->set_frozen(frozen != 0);
  });
}

trainer_status trainer_model_predict(trainer_model* model, const trainer_sequences* input, float* output,
                                     size_t count) {
  return guarded([&] {
    const Sequences sequences = view(input, "input");
    const Tensor into = Tensor::view(required(output, "output"), {static_cast<std::int64_t>(count)},
                                     sequences.values.location());
    required(model, "model")->model.predict(Batch(sequences), into);
  });
}

trainer_status trainer_model_save(const trainer_model* model, const char* path) {
  return guarded([&] { save(required(model, "model")->model, required(path, "path")); });
}

trainer_status trainer_model_load(trainer_context* context, const char* path, trainer_model** model) {
  return guarded([&] {
    required(model, "model");
    *model = new trainer_model{load(required(context, "context")->context, required(path, "path"))};
  });
}

trainer_status trainer_model_load_weights(trainer_model* model, const char* path, const char* prefix) {
  return guarded(
      [&] { load_weights(required(model, "model")->model, required(path, "path"), text_or(prefix, "")); });
}

trainer_status trainer_model_export(const trainer_model* model, const char* format, const char* path) {
  return guarded([&] {
    const std::string_view name = required(format, "format");
    if (name != "torch" && name != "onnx")
      throw InvalidArgument(concat("format must be torch or onnx, not \"", name, '"'));
    export_model(required(model, "model")->model, name == "onnx" ? ExportFormat::onnx : ExportFormat::torch,
                 required(path, "path"));
  });
}
