#include <algorithm>
#include <cmath>
#include <random>

#include <trainer/detail/utf8.hpp>
#include <trainer/tasks.hpp>

#include "common/predictions.hpp"
#include "common/sorted_batches.hpp"
#include "common/splits.hpp"
#include "lm/characters.hpp"
#include "report/figures.hpp"
#include "report/report.hpp"
#include "support/contexts.hpp"
#include "support/resigned.hpp"
#include "tag/entities.hpp"

using namespace trainer;
using namespace trainer::internal;
using detail::Json;

namespace {

const ContextOptions cpu{.device = "cpu", .memory_limit = 256_MiB, .threads = 1};

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

/// Trains a small model on all of `text`.
struct Run : test::TemporaryFolder {
  explicit Run(const std::string& text, const std::function<void(TrainJob&)>& change = {}) {
    job = {.data = write("data.txt", text),
           .out = path() / "run",
           .reading = {.task = "tag", .split = {1, 0, 0}},
           .settings = {.layers = 1,
                        .hidden = 6,
                        .embedding = 3,
                        .spelling = 2,
                        .dropout = 0,
                        .word_dropout = 0,
                        .epochs = 30,
                        .rate = 0.05}};
    if (change) change(job);
    ContextOptions options = cpu;
    options.log = [&](LogLevel /*level*/, std::string_view line) { log += line; };
    result = train(options, job);
  }

  std::string predict(const std::string& text) const {
    std::string out;
    TrainedModel(Context(cpu), job.out)
        .predict(write("input.txt", text), [&](std::string_view part) { out += part; },
                 {.format = "sentences"});
    return out;
  }
  std::vector<float> weights(std::string_view name) const {
    for (const auto& [full_name, tensor] : load_tensors(path() / "run/model.safetensors")) {
      if (full_name == name) return {tensor.values().begin(), tensor.values().end()};
    }
    throw std::runtime_error("no such tensor");
  }

  TrainJob job;
  TrainResult result;
  std::string log;
};

const std::string pets = "the\tDET\ncat\tNOUN\nsleeps\tVERB\n\ndogs\tNOUN\nbark\tVERB\n\n";

}  // namespace

TEST_CASE("an entity is right only with its type and both ends") {
  const std::vector<std::string_view> truth{"B-a", "I-a", "B-a", "O", "I-b", "I-a", "S-b", "B-b", "E-b"};
  const std::vector<std::string_view> guess{"B-a", "I-a", "I-a", "O", "B-b", "B-b", "S-b", "I-b", "I-b"};
  Matches counts;
  count_entities(truth, guess, counts);
  CHECK(counts.precision() == 3.0 / 5);
  CHECK(counts.recall() == 3.0 / 6);
  CHECK(counts.f1() == 6.0 / 11);
  CHECK(marks_entities({"O", "I-PER"}));
  CHECK(!marks_entities({"NOUN", "B-x"}));
  CHECK(!marks_entities({"O"}));
}

TEST_CASE("a confusion matrix counts unknown labels as wrong") {
  Confusion confusion({"a", "b", "unused"});
  for (const auto& [truth, guess] : {std::pair{0, 0}, {0, 1}, {1, 1}, {-1, 1}}) confusion.add(truth, guess);
  CHECK(confusion.accuracy() == 0.5);
  CHECK(std::abs(confusion.macro_f1() - (2.0 / 3 + 2.0 / 4) / 2) < 1e-12);
}

TEST_CASE("splits follow fractions, counts and the files given") {
  using Sizes = std::array<std::size_t, 3>;
  const auto split = [](const TrainJob& job, std::size_t total) {
    return split_sizes(job, total, {0.1, 0.2}, "rows");
  };
  CHECK(split({}, 101) == Sizes{71, 10, 20});
  CHECK(split({}, 3) == Sizes{1, 1, 1});
  CHECK(split({.test = "t"}, 100) == Sizes{90, 10, 0});
  CHECK(split({.valid = "v"}, 100) == Sizes{100, 0, 0});
  CHECK(split({.reading = {.split = {50, 5, 5}}}, 100) == Sizes{50, 5, 5});
  CHECK(split({.reading = {.split = {0.5, 0.25}}}, 100) == Sizes{50, 25, 0});
  CHECK_ERROR(split({.reading = {.split = {0.8, 0.8}}}, 100), InvalidArgument, "--split");
  CHECK_ERROR(split({.valid = "v", .reading = {.split = {0.5, 0.5}}}, 100), InvalidArgument, "--valid");
}

TEST_CASE("text stays text in CSV and in charts") {
  std::string csv;
  PredictionWriter out([&](std::string_view text) { csv += text; }, false);
  out.start({.keys = {{"a,b"}, {"=1+1"}, {"c"}}, .label = "d", .values = {{"e"}, {"f"}, {"g"}}});
  out.row(0, std::vector<Json>{"-1", "-x", "@y"}, "say \"z\"", std::vector<double>{-0.1F, NAN, 1000000007.5});
  out.finish();
  CHECK(csv == "\"a,b\",\"'=1+1\",c,d,e,f,g\n-1,\"'-x\",\"'@y\",\"say \"\"z\"\"\",-0.1,,1000000007.5\n");

  const std::string chart = draw(Plot{"<t>", "<x>", {1, 2, 3}, {{"<l>", {5, NAN, 5}}}, {"<d>", "e", "f"}});
  for (const char* absent : {"<t>", "<x>", "<l>", "<d>", "nan", "inf"})
    CHECK(chart.find(absent) == std::string::npos);
  CHECK(chart.find("&#60;l&#62;") != std::string::npos);
}

TEST_CASE("text streams make every character but the first a target once, in any alphabet") {
  for (const int characters : {2, 7, 300}) {
    std::string text;
    for (int i = 0; i < characters; ++i) detail::append_utf8(text, 0x400 + i);
    TextStreams streams(text, Alphabet(text), 3);
    std::vector<double> seen(characters + 1);
    bool follows = true;
    for (std::size_t index = 0, count = streams.start({.batch_size = 4}); index < count; ++index) {
      const Batch batch = materialize(streams.batch(index));
      const auto targets = batch["target"].values.values<std::int32_t>();
      for (std::size_t i = 0; i < targets.size(); ++i) {
        if (targets[i] < 0) continue;
        ++seen[targets[i]];
        follows = follows && targets[i] == batch["input"].values.data<std::int32_t>()[i] + 1;
      }
    }
    CHECK(follows);
    CHECK(seen == streams.counts());
    CHECK(std::count(seen.begin() + 2, seen.end(), 1) == characters - 1);
  }
}

TEST_CASE("sorted batches hold each example once, with little padding, in a new order each epoch") {
  const auto examples = std::make_shared<InMemoryDataset>();
  for (int i = 0; i < 203; ++i) examples->add(Tensor({1 + i * 7 % 50, 1}), i);
  SortedBatches sorted(examples);
  const auto labels_of = [&](const Epoch& epoch, int most_steps) {
    std::vector<std::int32_t> labels;
    int steps = 0;
    for (std::size_t index = 0, count = sorted.start(epoch); index < count; ++index) {
      const Batch batch = sorted.batch(index);
      steps += batch["input"].steps();
      std::ranges::copy(batch["target"].values.values<std::int32_t>(), std::back_inserter(labels));
    }
    CHECK(steps <= most_steps);
    return labels;
  };
  const auto plain = labels_of({10}, 21 * 50), first = labels_of({10, true, 1}, 21 * 29);
  CHECK(std::ranges::is_sorted(plain));
  CHECK(std::ranges::is_permutation(first, plain));
  CHECK(first != labels_of({10, true, 2}, 21 * 29));
  CHECK(first == labels_of({10, true, 1}, 21 * 29));
}

TEST_CASE("class weights move the decision") {
  const std::string text = repeated("x\tcommon\n\n", 3) + "x\trare\n\n";
  CHECK(Run(text).predict("x") == "x\tcommon\n\n");
  const Run weighted(text, [](TrainJob& job) { job.settings.class_weights = {"balanced", "rare=4"}; });
  CHECK(weighted.predict("x") == "x\trare\n\n");
  CHECK(weighted.log.find("loses to giving each word its most frequent tag") != std::string::npos);
}

TEST_CASE("pretrained vectors tag words that training never saw") {
  const test::TemporaryFolder folder;
  const std::string vectors = folder.write("vectors.txt", "4 2\ncat 2 0\nred 0 2\nowl 2 0\nblue 0 2\n");
  const auto with_vectors = [&](TrainJob& job) {
    job.settings.vectors = vectors;
    job.settings.embedding = Settings::unset;
    job.settings.spelling = 0;
  };
  const Run run("Cat\tNOUN\n\nred\tADJ\n\n", with_vectors);
  CHECK(run.predict("owl\nBlue\n") == "owl\tNOUN\n\nBlue\tADJ\n\n");
  CHECK_ERROR(Run(pets, [&](TrainJob& job) { job.settings.vectors = vectors; }), InvalidArgument,
              "--embedding");
}

TEST_CASE("fine-tuning starts from the model's words and weights, with a new head for new tags") {
  const Run first(pets);
  const auto from_first = [&](TrainJob& job) {
    job.from = first.job.out;
    job.settings = {.epochs = 1, .rate = 1e-20};
  };
  const Run same("dogs\tNOUN\nsleep\tVERB\n\n", from_first);
  CHECK(same.weights("head.weight") == first.weights("head.weight"));
  CHECK(same.predict("the cat sleeps") == first.predict("the cat sleeps"));
  CHECK(same.weights("inputs.words.embedding.weight").size() ==
        first.weights("inputs.words.embedding.weight").size() + 3);
  const Run other("dogs\tanimal\nsleep\tother\n\n", from_first);
  CHECK(other.weights("recurrent.weight_hh_l0") == first.weights("recurrent.weight_hh_l0"));
  CHECK(other.weights("head.bias").size() == 2);
  const Run as_many("dogs\ta\nsleep\tb\nnow\tc\n\n", from_first);
  CHECK(as_many.weights("head.weight") != first.weights("head.weight"));
  const auto wider = [&](TrainJob& job) {
    job.from = first.job.out;
    job.settings.hidden = 7;
  };
  CHECK_ERROR(Run(pets, wider), InvalidArgument, "--from");
}

TEST_CASE("fine-tuning takes a module without biases") {
  const test::TemporaryFolder folder;
  const std::string header = R"({"lstm.weight_ih_l0":{"dtype":"F32","shape":[4,1],"data_offsets":[0,16]},)"
                             R"("lstm.weight_hh_l0":{"dtype":"F32","shape":[4,1],"data_offsets":[16,32]}})";
  const std::string size = static_cast<char>(header.size()) + std::string(7, '\0');
  const Run run(pets, [&](TrainJob& job) {
    job.from = folder.write("weights", size + header + std::string(32, '?'));
    job.settings = {.epochs = 1, .rate = 1e-20};
  });
  for (const float bias : run.weights("recurrent.bias_ih_l0")) CHECK(std::abs(bias) < 1e-10);
  CHECK(run.weights("recurrent.weight_hh_l0")[0] > 0.7);
}

TEST_CASE("a CRF takes entities that start with I-") {
  const std::string text = repeated("Acme\tI-ORG\nsold\tO\nAcme\tI-ORG\nLtd\tI-ORG\nInitech\tB-ORG\n\n", 2);
  const Run run(text, [](TrainJob& job) { job.settings.crf = true; });
  CHECK(run.result.train["accuracy"] == 1);
  CHECK(run.predict("Acme sold").starts_with("Acme\tI-ORG\n"));
}

TEST_CASE("a cancel is heeded while scoring, and the run goes on after it") {
  const test::TemporaryFolder folder;
  TrainJob job{.out = folder.path() / "run", .settings = {.hidden = 2, .epochs = 1}};
  std::atomic<bool> cancel = false;
  const TrainResult stopped =
      train(cpu, job, {.on_epoch = [&](const FitStatus&) { cancel = true; }, .cancel = &cancel});
  CHECK(stopped.fit.cancelled);
  CHECK(stopped.test.empty());
  job.resume = true;
  CHECK(train(cpu, job).test["accuracy"] > 0);
}

TEST_CASE("words and text in memory give what a file does") {
  const Run tagger(pets, [](TrainJob& job) {
    job.settings.model = "lstm";
    job.settings.spelling = 0;
  });
  const TrainedModel tags(Context(cpu), tagger.job.out);
  const std::vector<std::string> words{"dogs", "bark", "unseen"};
  const std::vector<Prediction> both = tags.predict_many(std::vector<Sample>{{}, {.words = words}});
  CHECK(both[0].labels.empty());
  std::string tagged;
  TrainedStream stream(tags);
  for (std::size_t i = 0; i < words.size(); ++i) {
    tagged += words[i] + '\t' + both[1].labels.at(i) + '\n';
    CHECK(stream.run(words[i]) == both[1].labels[i]);
  }
  CHECK(tagged + '\n' == tagger.predict("dogs bark unseen"));
  CHECK_ERROR(tags.predict({.text = "dogs bark"}), InvalidArgument, "Sample::words");

  const Run language(repeated("abc\n", 50), [](TrainJob& job) { job.reading.task = "lm"; });
  const TrainedModel model(Context(cpu), language.job.out);
  const Prediction first = model.predict({.text = "ab"});
  model.predict({.text = "cc"});
  CHECK(model.predict({.text = "ab"}).values == first.values);
  TrainedStream letters(model);
  CHECK(letters.run("a") == "b");
  CHECK(letters.run("b") == first.labels.at(0));
}

TEST_CASE("a writer that throws leaves no state behind, and a stream refuses half a character") {
  const Run run(repeated("the cat sleeps\n", 20), [](TrainJob& job) {
    job.reading.task = "lm";
    job.settings = {.hidden = 6, .embedding = 3, .epochs = 1};
  });
  const TrainedModel model(Context(cpu), run.job.out);
  const auto generated = [&] {
    std::string text;
    model.generate({.length = 200}, [&](std::string_view next) { text += next; });
    return text;
  };
  const std::string first = generated();
  CHECK_THROWS(
      model.generate({.prompt = "the cat"}, [](std::string_view) { throw std::runtime_error("full"); }));
  CHECK(generated() == first);
  CHECK_ERROR(TrainedStream(model).run("caf\xC3"), InvalidArgument, "whole characters");
}

TEST_CASE("a sentence of any length is tagged whole") {
  const Run run(pets);
  const std::string tagged = run.predict(repeated("dogs bark ", 1200));
  CHECK(std::count(tagged.begin(), tagged.end(), '\t') == 2400);
  CHECK(tagged.find("\n\n") == tagged.size() - 2);
}

TEST_CASE("a task's changed model file works or gets an error") {
  const Run tagger(pets, [](TrainJob& job) { job.settings.epochs = 1; });
  const Run language(pets, [](TrainJob& job) {
    job.reading.task = "lm";
    job.settings.epochs = 1;
  });
  const Context context(cpu);
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  for (const Run* run : {&tagger, &language}) {
    const std::string good = test::read_file(run->path() / "run/model.safetensors");
    int refused = 0;
    const int rounds = test::fuzz_rounds(250);
    for (int round = 0; round < rounds; ++round) {
      try {
        const TrainedModel model(context, run->write("changed", test::with_changed_header(good, random)));
        model.evaluate(run->job.data);
        model.predict(run->job.data, [](std::string_view) {});
      } catch (const Error&) {
        ++refused;
      }
    }
    CHECK(refused > rounds / 3);
    CHECK(refused < rounds);
  }
}

TEST_CASE("with no room on the card, auto trains on the CPU and cuda gives the amount", "[gpu]") {
  const auto other = test::gpu_context();
  if (!other) return;
  const test::TemporaryFolder folder;
  TrainJob job{.out = folder.path() / "roomy",
               .reading = {.split = {2, 1, 1}},
               .settings = {.hidden = 1024, .epochs = 1}};
  CHECK(train({}, job).run.device == other->device());

  const std::size_t taken = other->allocator().available() - 96_MiB;
  const Tensor crowd = other->tensor({static_cast<std::int64_t>(taken / 4)});
  std::string log;
  job.out = folder.path() / "crowded";
  CHECK_ERROR(train({.device = "cuda"}, job), OutOfMemory, "MiB");
  CHECK(train({.log = [&](LogLevel /*level*/, std::string_view line) { log += line; }}, job).run.device ==
        "cpu");
  CHECK(log.find("training on the CPU, because the GPU has no room") != std::string::npos);
}
