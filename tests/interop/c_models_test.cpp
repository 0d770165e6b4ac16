// The C interface to layers by description, further fields, tensors, metadata and streams.
#include <trainer/trainer.h>

#include <cmath>
#include <string>
#include <vector>

#include "support/test.hpp"

namespace {

using Floats = std::vector<float>;

void must(trainer_status status) {
  INFO(trainer_last_error());
  REQUIRE(status == TRAINER_OK);
}

bool refused(trainer_status status, const char* part) {
  return status == TRAINER_INVALID_ARGUMENT &&
         std::string(trainer_last_error()).find(part) != std::string::npos;
}

constexpr int steps = 6, count = 16;

/// One output for each step, and another named "sign".
struct TwoHeads {
  TwoHeads() {
    const trainer_context_options machine{.size = sizeof machine, .device = "cpu", .threads = 1};
    must(trainer_context_create(&machine, &context));
    must(trainer_model_create(context, 1, &model));
    for (const char* layer :
         {R"({"type":"conv1d","name":"front","input":1,"output":4,"kernel":2,"causal":true})",
          R"({"type":"gru","input":4,"hidden":8,"carried_sequences":16})",
          R"({"type":"output","field":"features"})", R"({"type":"linear","input":8,"output":1})",
          R"({"type":"output","field":"sign"})", R"({"type":"input","field":"features"})",
          R"({"type":"linear","input":8,"output":1})"})
      must(trainer_model_add(model, layer));
    for (int i = 0; i < steps * count; ++i)
      x[i] = std::sin(1.7F * static_cast<float>(i)), signs[i] = x[i] > 0 ? 1 : 0;
  }
  TwoHeads(const TwoHeads&) = delete;
  ~TwoHeads() {
    trainer_model_destroy(model);
    trainer_context_destroy(context);
  }

  Floats predict(trainer_model* with) {
    Floats y(x.size());
    must(trainer_model_reset_states(with));
    must(trainer_model_predict(with, &input, y.data(), y.size()));
    return y;
  }

  trainer_context* context = nullptr;
  trainer_model* model = nullptr;
  Floats x = Floats(steps * count), signs = x;
  trainer_sequences input{
      .size = sizeof input, .values = x.data(), .steps = steps, .batch = count, .features = 1};
};

}  // namespace

TEST_CASE("C trains heads on chained fields, and gets all outputs") {
  TwoHeads job;
  trainer_sequences target = job.input, signs = job.input, input = job.input;
  signs.values = job.signs.data(), signs.name = "signs", input.next = &signs;
  const std::vector<std::int32_t> ones(
      count, 1);  // the examples are independent, though the layer can carry a state
  const trainer_sequences restart{
      .size = sizeof restart, .values = ones.data(), .steps = 1, .batch = count, .name = "restart"};
  signs.next = &restart;
  const trainer_training_options options{
      .size = sizeof options,
      .loss =
          R"([{"type":"binary_cross_entropy","output":"sign","target":"signs"},{"type":"huber","delta":2}])",
      .rate = 0.03};
  const trainer_fit_options fit{.size = sizeof fit, .epochs = 60, .batch_size = 8};
  trainer_training* training = nullptr;
  must(trainer_training_create(job.model, &options, &training));
  must(trainer_training_fit(training, &input, &target, &fit));
  signs.next = &signs;
  CHECK(refused(trainer_training_step(training, &input, &target), "\"signs\" is given twice"));
  trainer_training_destroy(training);

  Floats values(job.x.size()), scores(job.x.size());
  std::vector<std::int32_t> lengths(count);
  trainer_output sign{.size = sizeof sign,
                      .name = "sign",
                      .values = scores.data(),
                      .count = scores.size(),
                      .lengths = lengths.data()};
  const trainer_output both{
      .size = sizeof both, .values = values.data(), .count = values.size(), .next = &sign};
  must(trainer_model_predict_all(job.model, &job.input, &both));
  CHECK(lengths == std::vector<std::int32_t>(count, steps));
  for (std::size_t i = 0; i < values.size(); ++i) {
    CHECK(std::abs(values[i] - job.x[i]) < 0.2F);
    CHECK((scores[i] * job.x[i] > 0 || std::abs(job.x[i]) < 0.1F));
  }
  sign.count = 3;
  CHECK(refused(trainer_model_predict_all(job.model, &job.input, &both), "\"sign\" is [6, 16, 1]"));
  std::int32_t shape[3];
  CHECK(refused(trainer_model_output_shape(job.model, &job.input, "other", shape), "no output \"other\""));
}

TEST_CASE("C reads and writes tensors and metadata, and loads them from bytes") {
  TwoHeads job;
  CHECK(refused(
      trainer_model_add(job.model, R"({"type":"residual","children":[{"type":"linear","inputs":1}]})"),
      "no option \"inputs\""));
  CHECK(refused(trainer_model_add(job.model, "linear"), ""));
  std::int32_t tensors = 0;
  trainer_tensor_info info{.size = sizeof info};
  must(trainer_model_tensor_count(job.model, &tensors));
  CHECK(tensors == 10 + 2);
  must(trainer_model_tensor_info(job.model, 0, &info));
  CHECK((info.name == std::string("front.weight") && info.rank == 3 && info.shape[2] == 2 &&
         info.is_state == 0));
  CHECK(refused(trainer_model_tensor_info(job.model, tensors, &info), "no tensor 12"));

  must(trainer_model_tensor_info(job.model, 10, &info));
  Floats state(info.count);
  must(trainer_model_warm_up(job.model, &job.input));
  must(trainer_model_get_tensor(job.model, info.name, state.data(), state.size()));
  CHECK((info.is_state == 1 && state.back() != 0));

  const Floats before = job.predict(job.model), bias{1, 2, 3, 4}, bad{1, 2, 3, NAN};
  CHECK(refused(trainer_model_set_tensor(job.model, "front.bias", bad.data(), 4), "NaN"));
  CHECK(refused(trainer_model_set_tensor(job.model, "front.bias", bias.data(), 3), "has 4 values"));
  CHECK(job.predict(job.model) == before);
  must(trainer_model_set_tensor(job.model, "front.bias", bias.data(), 4));
  CHECK(job.predict(job.model) != before);

  const test::TemporaryFolder folder;
  must(trainer_model_set_metadata(job.model, "rate", "44100"));
  must(trainer_model_set_metadata(job.model, "rate", "48000"));
  CHECK(refused(trainer_model_set_metadata(job.model, "trainer.kind", "x"), "the library's"));
  must(trainer_model_save(job.model, (folder.path() / "model").c_str()));
  const std::string bytes = test::read_file(folder.path() / "model");
  trainer_model* loaded = nullptr;
  must(trainer_model_load_bytes(job.context, bytes.data(), bytes.size(), &loaded));
  CHECK(job.predict(loaded) == job.predict(job.model));
  CHECK(trainer_model_metadata(loaded, trainer_model_metadata_key(loaded, 0)) == std::string("48000"));
  CHECK(trainer_model_metadata_key(loaded, 1) == nullptr);
  trainer_model_destroy(loaded);
}

TEST_CASE("C streams what it predicts, and moves a stream's state") {
  TwoHeads job;
  const trainer_stream_options options{.size = sizeof options, .streams = count};
  trainer_stream* stream = nullptr;
  must(trainer_stream_create(job.model, &options, &stream));
  REQUIRE((trainer_stream_input(stream) == 1 && trainer_stream_output(stream) == 1 &&
           trainer_stream_state_size(stream) == 9));
  Floats y(job.x.size()), state(9);
  must(trainer_stream_run(stream, job.x.data(), 2, y.data()));
  must(trainer_stream_get_state(stream, 3, state.data(), state.size()));
  must(trainer_stream_reset(stream, 3));
  must(trainer_stream_set_state(stream, 3, state.data(), state.size()));
  must(trainer_stream_update(stream, job.model));
  must(trainer_stream_run(stream, &job.x[2 * count], steps - 2, &y[2 * count]));
  const Floats expected = job.predict(job.model);
  for (std::size_t i = 0; i < y.size(); ++i) CHECK(std::abs(y[i] - expected[i]) < 1e-5F);
  const std::int32_t ids[count] = {};
  CHECK(refused(trainer_stream_run_ids(stream, ids, 1, y.data()), "takes floats"));
  trainer_stream_destroy(stream);
}
