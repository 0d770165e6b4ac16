// Models that the ready tasks have saved, with their vocabularies and scalers.
#include <trainer/tasks.hpp>

#include "c/boundary.hpp"

using namespace trainer;
using namespace trainer::c;

// NOLINTBEGIN(readability-identifier-naming): C's names
struct trainer_ready_model {
  TrainedModel model;
  Prediction last{};
  std::vector<const char*> labels{};
};
struct trainer_ready_stream {
  TrainedStream stream;
  std::size_t inputs, outputs;
  std::string label{};
};
// NOLINTEND(readability-identifier-naming)

namespace {

template <class T>
const T* item(const std::vector<T>& items, int32_t index) {
  return index >= 0 && index < std::ssize(items) ? &items[index] : nullptr;
}

const InputColumn* column_of(const trainer_ready_model* model, int32_t column) {
  return model != nullptr ? item(model->model.inputs(), column) : nullptr;
}

const char* text_of(const std::string* text) { return text != nullptr ? text->c_str() : nullptr; }

std::size_t count_of(int64_t steps) {
  require(steps >= 0 && steps <= INT32_MAX, "there can't be ", steps, " steps");
  return static_cast<std::size_t>(steps);
}

}  // namespace

trainer_status trainer_ready_model_load(trainer_context* context, const char* path,
                                        trainer_ready_model** model) {
  return create(model, "model",
                [&] { return TrainedModel(required(context, "context")->context, required(path, "path")); });
}

trainer_status trainer_ready_model_load_bytes(trainer_context* context, const void* bytes, size_t count,
                                              trainer_ready_model** model) {
  return create(model, "model", [&] {
    return TrainedModel::from_bytes(required(context, "context")->context, bytes_of(bytes, count));
  });
}

void trainer_ready_model_destroy(trainer_ready_model* model) { delete model; }

const char* trainer_ready_model_task(const trainer_ready_model* model) {
  return model != nullptr ? model->model.info().task.c_str() : nullptr;
}

const char* trainer_ready_model_input(const trainer_ready_model* model, int32_t column) {
  const InputColumn* found = column_of(model, column);
  return found != nullptr ? found->name.c_str() : nullptr;
}

const char* trainer_ready_model_category(const trainer_ready_model* model, int32_t column, int32_t index) {
  const InputColumn* found = column_of(model, column);
  return found != nullptr ? text_of(item(found->categories, index)) : nullptr;
}

const char* trainer_ready_model_output(const trainer_ready_model* model, int32_t column) {
  return model != nullptr ? text_of(item(model->model.outputs(), column)) : nullptr;
}

trainer_status trainer_ready_model_predict(trainer_ready_model* model, const trainer_sample* sample,
                                           trainer_prediction* prediction) {
  return guarded([&] {
    const TrainedModel& trained = required(model, "model")->model;
    const trainer_sample given = read(required(sample, "sample"), "sample");
    check_size(required(prediction, "prediction")->size, "prediction");
    const std::size_t steps = count_of(given.steps);
    std::vector<std::string> words;
    for (std::size_t i = 0; given.words != nullptr && i < steps; ++i)
      words.emplace_back(required(given.words[i], "a word"));
    Prediction result = trained.predict(
        {.values = {given.values, given.values != nullptr ? steps * trained.inputs().size() : 0},
         .times = {given.times, given.times != nullptr ? steps : 0},
         .words = words,
         .text = text_or(given.text, "")});
    model->labels.reserve(result.labels.size());
    model->last = std::move(result);
    model->labels.clear();
    for (const std::string& label : model->last.labels) model->labels.push_back(label.c_str());

    const std::size_t columns = trained.outputs().size();
    const std::size_t rows = columns > 0 ? model->last.values.size() / columns : model->labels.size();
    write(prediction, {.rows = static_cast<int64_t>(rows),
                       .columns = static_cast<int64_t>(columns),
                       .values = columns > 0 ? model->last.values.data() : nullptr,
                       .labels = model->labels.empty() ? nullptr : model->labels.data()});
  });
}

trainer_status trainer_ready_stream_create(const trainer_ready_model* model, trainer_ready_stream** stream) {
  return create(stream, "stream", [&] {
    const TrainedModel& trained = required(model, "model")->model;
    return trainer_ready_stream{TrainedStream(trained), trained.inputs().size(), trained.outputs().size()};
  });
}

void trainer_ready_stream_destroy(trainer_ready_stream* stream) { delete stream; }

trainer_status trainer_ready_stream_run(trainer_ready_stream* stream, const double* rows, int64_t steps,
                                        double* outputs) {
  return guarded([&] {
    required(stream, "stream");
    stream->stream.run({required(rows, "rows"), count_of(steps) * stream->inputs},
                       {required(outputs, "outputs"), count_of(steps) * stream->outputs});
  });
}

trainer_status trainer_ready_stream_run_text(trainer_ready_stream* stream, const char* text,
                                             const char** label) {
  return guarded([&] {
    required(stream, "stream");
    required(label, "label");
    stream->label = stream->stream.run(required(text, "text"));
    *label = stream->label.c_str();
  });
}

void trainer_ready_stream_reset(trainer_ready_stream* stream) {
  if (stream != nullptr) stream->stream.reset();
}
