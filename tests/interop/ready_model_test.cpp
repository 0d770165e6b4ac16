// For every ready task, what C and C++ predict from memory equals what is written for the same input in a
// file.
#include <algorithm>
#include <cmath>
#include <memory>
#include <tuple>

#include <trainer/trainer.h>
#include <trainer/detail/json.hpp>
#include <trainer/sequence_data.hpp>
#include <trainer/tasks.hpp>
#include <trainer/text_data.hpp>

#include "support/contexts.hpp"

using namespace trainer;
using detail::Json;

namespace {

/// The first sequence of a file.
struct First {
  First(const TrainedModel& model, const std::filesystem::path& file, DataOptions options) {
    options.task = model.info().task;
    if (options.task == "tag") {
      const TaggedText all = read_tagged(file);
      for (std::size_t i = 0; i < all.starts[1]; ++i) words.emplace_back(all.words[all.word_ids[i]]);
      return;
    }
    if (options.task == "lm") {
      text = read_text(file).text;
      text.resize(std::min(text.find('\n'), text.size()));
      return;
    }
    const SequenceData data = read_sequences(file, options);
    if (model.inputs().empty()) text = data.text_of(0);
    for (steps = 0; !model.inputs().empty() && steps < data.length(0); ++steps) {
      for (const Table* table : {&data.targets, &data.inputs}) {
        if (table == &data.targets && options.task != "forecast") continue;
        for (std::size_t i = 0; i < table->width(); ++i) {
          const float value = table->at(steps, i);
          const std::vector<std::string>& known =
              model.inputs()[values.size() % model.inputs().size()].categories;
          const bool is_id = !known.empty() && !std::isnan(value);
          values.push_back(
              is_id ? std::ranges::find(known, table->columns[i].categories[value]) - known.begin() : value);
        }
      }
      if (data.timeline.dates) times.push_back(data.timeline.times[steps]);
    }
  }

  std::size_t steps = 0;
  std::vector<double> values;
  std::vector<double> times;
  std::vector<std::string> words;
  std::string text;
};

}  // namespace

TEST_CASE("every ready task predicts from memory, in C++ and C, as it does from a file") {
  using Case = std::tuple<std::string, const char*, const char*, DataOptions>;
  const auto [task, data, label, options] =
      GENERATE(Case{"tag", "data.conll", "tag", {}}, Case{"tag-crf", "data.conll", "tag", {}},
               Case{"classify", "data.csv", "label", {}}, Case{"classify-text", "data.tsv", "label", {}},
               Case{"forecast", "data.csv", "", {.target = {"sales"}, .id = "shop"}},
               Case{"regress", "data.csv", "", {.target = {"y"}}},
               Case{"regress-sequence", "data.csv", "", {.target = {"y"}, .id = "id"}},
               Case{"lm", "data.txt", "next", {}}, Case{"ctc", "data.npz", "transcript", {}});
  CAPTURE(task);
  const std::filesystem::path folder = std::filesystem::path(TEST_FILES) / "release-0.1" / task;
  const std::string bytes = test::read_file(folder / "model.safetensors");
  TrainedModel model =
      TrainedModel::from_bytes(Context({.device = "cpu", .threads = 1}), std::as_bytes(std::span(bytes)));
  const bool classifies = model.info().task == "classify";
  if (classifies) model.set_all_probabilities(true);
  std::string written;
  model.predict(folder / data, [&](std::string_view part) { written += part; }, {}, PredictionFormat::json);
  const std::vector<Json> rows = Json::parse(written)["predictions"].items();

  const First first(model, folder / data, options);
  const Prediction prediction = model.predict({first.values, first.times, first.words, first.text});
  REQUIRE(prediction.labels.size() + prediction.values.size() > 0);
  for (std::size_t i = 0; i < prediction.labels.size(); ++i)
    CHECK(prediction.labels[i] == rows.at(i)[label].as<std::string>());
  const std::vector<std::string>& outputs = model.outputs();
  for (std::size_t i = 0; i < prediction.values.size(); ++i) {
    const auto wanted =
        rows.at(i / outputs.size())[(classifies ? "probability_" : "") + outputs[i % outputs.size()]]
            .as<double>();
    CHECK(std::abs(prediction.values[i] - wanted) <= 1e-5 * (1 + std::abs(wanted)));
  }

  const trainer_context_options machine{.size = sizeof machine, .device = "cpu", .threads = 1};
  trainer_context* context = nullptr;
  trainer_ready_model* ready = nullptr;
  REQUIRE(trainer_context_create(&machine, &context) == TRAINER_OK);
  REQUIRE(trainer_ready_model_load_bytes(context, bytes.data(), bytes.size(), &ready) == TRAINER_OK);
  trainer_context_destroy(context);
  const std::unique_ptr<trainer_ready_model, void (*)(trainer_ready_model*)> owner(
      ready, trainer_ready_model_destroy);
  std::vector<const char*> words;
  words.reserve(first.words.size());
  for (const std::string& word : first.words) words.push_back(word.c_str());
  const trainer_sample sample{sizeof sample,       static_cast<std::int64_t>(first.steps + words.size()),
                              first.values.data(), first.times.data(),
                              words.data(),        first.text.c_str()};
  trainer_prediction answer{.size = sizeof answer};
  REQUIRE(trainer_ready_model_predict(ready, &sample, &answer) == TRAINER_OK);
  CHECK(std::vector(answer.values, answer.values + answer.rows * answer.columns) == prediction.values);
  CHECK(std::vector<std::string>(answer.labels, answer.labels + (answer.labels ? answer.rows : 0)) ==
        prediction.labels);
  CHECK(trainer_ready_model_output(ready, static_cast<std::int32_t>(outputs.size())) == nullptr);

  trainer_ready_stream* stream = nullptr;
  const bool streams = task == "regress" || task == "lm";
  REQUIRE(trainer_ready_stream_create(ready, &stream) == (streams ? TRAINER_OK : TRAINER_INVALID_ARGUMENT));
  if (task == "regress") {
    std::vector<double> streamed(prediction.values.size());
    CHECK(trainer_ready_stream_run(stream, first.values.data(), sample.steps, streamed.data()) == TRAINER_OK);
    for (std::size_t i = 0; i < streamed.size(); ++i)
      CHECK(std::abs(streamed[i] - prediction.values[i]) < 1e-4 * (1 + std::abs(streamed[i])));
  } else if (task == "lm") {
    const char* next = nullptr;
    REQUIRE(trainer_ready_stream_run_text(stream, sample.text, &next) == TRAINER_OK);
    CHECK(next == prediction.labels[0]);
  }
  trainer_ready_stream_destroy(stream);
}
