#include <trainer/streaming.hpp>

#include "c/boundary.hpp"

using namespace trainer;
using namespace trainer::c;

struct trainer_stream {  // NOLINT(readability-identifier-naming): C's name
  StreamingModel weights;
  StreamingPredictor predictor;
  std::size_t streams;
};

namespace {

template <class T>
void run(trainer_stream* stream, const T* input, std::size_t steps, float* output) {
  const std::size_t rows = steps * required(stream, "stream")->streams;
  if (rows == 0) return;
  stream->predictor.run(std::span(required(input, "input"), rows * std::max(stream->weights.input(), 1)),
                        {required(output, "output"), rows * stream->weights.output()});
}

}  // namespace

trainer_status trainer_stream_create(const trainer_model* model, const trainer_stream_options* options,
                                     trainer_stream** stream) {
  return create(stream, "stream", [&] {
    const trainer_stream_options given = read(options, "options");
    require(given.field_count >= 0, "field_count must not be negative");
    StreamingOptions chosen;
    for (int i = 0; i < given.field_count; ++i)
      chosen.fields.emplace_back(required(required(given.fields, "fields")[i], "a field"),
                                 required(given.widths, "widths")[i]);
    const StreamingModel weights(required(model, "model")->model, chosen);
    const int streams = given.streams != 0 ? given.streams : 1;
    return trainer_stream{weights, StreamingPredictor(weights, streams), static_cast<std::size_t>(streams)};
  });
}

void trainer_stream_destroy(trainer_stream* stream) { delete stream; }

int32_t trainer_stream_input(const trainer_stream* stream) {
  return stream != nullptr ? stream->weights.input() : 0;
}
int32_t trainer_stream_output(const trainer_stream* stream) {
  return stream != nullptr ? stream->weights.output() : 0;
}
int32_t trainer_stream_state_size(const trainer_stream* stream) {
  return stream != nullptr ? stream->weights.state_size() : 0;
}

trainer_status trainer_stream_run(trainer_stream* stream, const float* input, size_t steps, float* output) {
  return guarded([&] { run(stream, input, steps, output); });
}

trainer_status trainer_stream_run_ids(trainer_stream* stream, const int32_t* ids, size_t steps,
                                      float* output) {
  return guarded([&] { run(stream, ids, steps, output); });
}

trainer_status trainer_stream_reset(trainer_stream* stream, int32_t index) {
  return guarded([&] {
    StreamingPredictor& predictor = required(stream, "stream")->predictor;
    index == -1 ? predictor.reset() : predictor.reset(index);
  });
}

trainer_status trainer_stream_get_state(const trainer_stream* stream, int32_t index, float* state,
                                        size_t count) {
  return guarded(
      [&] { required(stream, "stream")->predictor.get_state({required(state, "state"), count}, index); });
}

trainer_status trainer_stream_set_state(trainer_stream* stream, int32_t index, const float* state,
                                        size_t count) {
  return guarded(
      [&] { required(stream, "stream")->predictor.set_state({required(state, "state"), count}, index); });
}

trainer_status trainer_stream_update(trainer_stream* stream, const trainer_model* model) {
  return guarded([&] { required(stream, "stream")->weights.update(required(model, "model")->model); });
}
