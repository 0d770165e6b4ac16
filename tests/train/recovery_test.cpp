// What a failed, stopped or diverging call leaves behind.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <regex>
#include <stdexcept>

#include <trainer/custom.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>

#include "failing_heap.hpp"
#include "support/contexts.hpp"
#include "trainers.hpp"

using namespace trainer;
using test::cpu;
using test::weights_of;
namespace fs = std::filesystem;

namespace {

InMemoryDataset noise(int count) {
  InMemoryDataset data;
  Random random(1);
  for (int i = 0; i < count; ++i) {
    const Tensor input({3, 2});
    for (float& value : input.values()) value = static_cast<float>(random.normal());
    data.add(input, i % 3);
  }
  return data;
}

/// Passes its input on, and throws in the call that `calls_left` counts down to.
struct Flaky final : CustomLayer {
  void compute(const Forward& call) override {
    if (--calls_left == 0) throw std::runtime_error("flaky");
    std::ranges::copy(call.input.values.values(), call.output.data());
  }
  void differentiate(const Backward& call) override {
    std::ranges::copy(call.output_gradient.values(), call.input_gradient.data());
  }
  int calls_left = 0;
};

Trainer classifier(const Context& context, const Optimizer& optimizer = Adam{.rate = 0.01}) {
  Model model(context);
  model.add<Lstm>({.input = 2, .hidden = 4, .carried_sequences = 4});
  model.add<FinalState>();
  model.add<Linear>({4, 3});
  return {model, CrossEntropy(), optimizer};
}

std::vector<float> state_of(const Trainer& trainer) {
  std::vector<float> all = weights_of(trainer);
  for (const auto& [name, state] : trainer.model().carried_states()) {
    const Tensor host = trainer.model().context().download(state);
    all.insert(all.end(), host.values().begin(), host.values().end());
  }
  all.push_back(static_cast<float>(trainer.steps()));
  return all;
}

/// Has each of the call's allocations fail in turn, on a new object, and repeats the call where it threw.
void check_survives_each_allocation(const auto& make, const auto& call, const auto& observe) {
  auto unharmed = make();
  call(unharmed);
  const auto wanted = observe(unharmed);
  long failures = 0;
  for (bool failed = true; failed; failures += failed ? 1 : 0) {
    auto object = make();
    try {
      const test::FailingHeap heap(failures);
      call(object);
      failed = false;
    } catch (const std::bad_alloc&) {
      call(object);
    }
    CAPTURE(failures);
    REQUIRE(observe(object) == wanted);
  }
  CHECK(failures > 2);
}

void check_failed_step(const Context& context) {
  // With a long sequence the batch runs in parts, of which the second fails.
  for (const int longest : {3, 600}) {
    InMemoryDataset data;
    for (int i = 0; i < 5; ++i) data.add(Tensor({i == 1 ? longest : 3, 2}), 1);
    data.start({5});
    const Batch batch = data.batch(0);
    const auto run = [&](int failing_call) {
      Model model(context);
      model.add<Lstm>({.input = 2, .hidden = 4, .carried_sequences = 5});
      Flaky& flaky = model.add<Flaky>();
      model.add<FinalState>();
      model.add<Linear>({4, 3});
      Trainer trainer(model, CrossEntropy(), Sgd());
      if (failing_call > 0) {
        flaky.calls_left = failing_call;
        CHECK_THROWS_AS(trainer.step(batch), std::runtime_error);
        flaky.calls_left = failing_call;
        CHECK_THROWS_AS(model.predict(batch), std::runtime_error);
      }
      trainer.step(batch);
      return state_of(trainer);
    };
    CHECK(run(longest > 3 ? 2 : 1) == run(0));
  }
}

void check_blown_up(const Context& context) {
  InMemoryDataset data = noise(4);
  for (const int epochs : {1, 10}) {
    for (const Optimizer& optimizer : {Optimizer(Sgd{.rate = 1e30}), Optimizer(Adam{.rate = 1e30})}) {
      for (Dataset* validation : std::initializer_list<Dataset*>{nullptr, &data}) {
        Trainer trainer = classifier(context, optimizer);
        const std::vector<float> first = weights_of(trainer);
        CHECK_THROWS_AS(trainer.fit(data, {.epochs = epochs, .validation = validation}), Diverged);
        CHECK(weights_of(trainer) == first);
      }
    }
  }
  // The trial of a sound model leaves no trace.
  Trainer fitted = classifier(context), stepped = classifier(context);
  InMemoryDataset one = noise(1);
  fitted.fit(one, {.epochs = 1});
  stepped.step(one.batch(0));
  CHECK(state_of(fitted) == state_of(stepped));
}

/// Without what depends on the clock or the machine.
std::string history_in(const fs::path& folder) {
  return std::regex_replace(test::read_file(folder / "metrics.jsonl"), std::regex("\"seconds\".*"), "");
}

}  // namespace

TEST_CASE("a step or prediction that throws leaves the carried states") { check_failed_step(cpu()); }
TEST_CASE("weights that the last update blew up are never the last good ones") { check_blown_up(cpu()); }

TEST_CASE("failed steps and blown-up weights are undone on the GPU", "[gpu]") {
  if (const auto context = test::gpu_context()) {
    check_failed_step(*context);
    check_blown_up(*context);
  }
}

TEST_CASE("a trainer that runs out of host memory stays whole") {
  InMemoryDataset data = noise(4);
  data.start({});
  const Batch batch = data.deferred_batch(0);
  const Context context = cpu();
  const auto make = [&] { return classifier(context); };
  const auto observe = [&](Trainer& trainer) {
    trainer.step(batch);
    return std::pair(state_of(trainer), trainer.take_progress().totals.loss);
  };
  check_survives_each_allocation(make, [&](Trainer& trainer) { trainer.step(batch); }, observe);
  check_survives_each_allocation(make, [&](Trainer& trainer) { trainer.evaluate(batch); }, observe);

  const auto with_gradients = [&] {
    Trainer trainer = make();
    for (const NamedTensor& gradient : trainer.model().gradients())
      std::ranges::fill(gradient.tensor.values(), 1);
    return trainer;
  };
  check_survives_each_allocation(with_gradients, [](Trainer& trainer) { trainer.update(2); }, observe);
}

TEST_CASE("a data set that runs out of host memory stays whole") {
  const auto observe = [](Dataset& data) {
    std::vector<float> all;
    for (std::size_t index = 0, count = data.start({2}); index < count; ++index) {
      const Batch batch = data.batch(index);
      std::ranges::copy(batch["input"].values.values(), std::back_inserter(all));
      std::ranges::copy(batch["target"].values.values<std::int32_t>(), std::back_inserter(all));
    }
    return all;
  };
  const Tensor added({1, 2}, std::vector{7.0F, 8.0F});
  for (const int count : {0, 1, 3}) {
    check_survives_each_allocation([&] { return noise(count); },
                                   [&](InMemoryDataset& data) { data.add(added, 2); }, observe);
  }
  const auto examples = std::make_shared<InMemoryDataset>(noise(5));
  check_survives_each_allocation([&] { return WindowedDataset(examples, 3); },
                                 [](WindowedDataset& data) { data.start({2}); }, observe);
}

TEST_CASE("a stop during validation is heeded, and the resumed run's metrics are the unbroken run's") {
  struct Stopping final : Examples {
    std::size_t size() const override { return data.size(); }
    Batch gather(std::span<const std::size_t> examples, Random* /*noise*/) override {
      cancel = ++batches == stop_at;
      return data.gather(examples, nullptr);
    }
    InMemoryDataset data = noise(12);
    std::atomic<bool> cancel;
    int batches = 0;
    int stop_at = 0;
  } valid;
  const test::TemporaryFolder folder;
  InMemoryDataset data = noise(8);
  FitOptions options{.epochs = 3,
                     .batch_size = 4,
                     .schedule = {.kind = Schedule::Kind::cosine},
                     .validation = &valid,
                     .cancel = &valid.cancel,
                     .folder = folder.path() / "unbroken",
                     .resume = true};
  const FitResult unbroken = classifier(cpu()).fit(data, options);

  options.folder = folder.path() / "broken";
  valid.stop_at = valid.batches + 3 + 3 + 2;  // the fingerprint, the first epoch, and into the second
  const FitResult stopped = classifier(cpu()).fit(data, options);
  CHECK(stopped.cancelled);
  CHECK(stopped.epochs == 1);
  CHECK(valid.batches == valid.stop_at);
  CHECK(classifier(cpu()).fit(data, options).valid.entries() == unbroken.valid.entries());
  CHECK(history_in(folder.path() / "broken") == history_in(folder.path() / "unbroken"));
}

TEST_CASE("a validation that counts nothing is not called divergence") {
  InMemoryDataset data = noise(4);
  CHECK_ERROR(classifier(cpu()).fit(data, {.validate = [] { return Metrics{{"loss", NAN}}; }}),
              InvalidArgument, "no target that the model knows");
}

TEST_CASE("without keep_best, validation is recorded and the last weights stay") {
  InMemoryDataset data = noise(4);
  Trainer validated = classifier(cpu()), plain = classifier(cpu());
  double loss = 0;
  const FitResult result = validated.fit(
      data, {.epochs = 3, .validate = [&] { return Metrics{{"loss", ++loss}}; }, .keep_best = false});
  plain.fit(data, {.epochs = 3});
  CHECK(result.valid["loss"] == 3);
  CHECK(weights_of(validated) == weights_of(plain));
}

TEST_CASE("an edited metrics.jsonl is kept line by line, or named") {
  const test::TemporaryFolder folder;
  InMemoryDataset data = noise(4);
  const auto fit = [&](int epochs) {
    classifier(cpu()).fit(data, {.epochs = epochs, .folder = folder.path(), .resume = true});
  };
  fit(2);
  const std::string edited = "  " + test::read_file(folder.path() / "metrics.jsonl");
  folder.write("metrics.jsonl", edited + "{\"epoch\":3,\"tor");
  fit(3);
  CHECK(test::read_file(folder.path() / "metrics.jsonl").starts_with(edited + "{\"epoch\":3,\"train\""));
  folder.write("metrics.jsonl", "{\"epoch\":1}\n{\"epoch\":\"2\"}\n");
  CHECK_ERROR(fit(4), DataError, "line 2 of");
  CHECK_ERROR(fit(4), DataError, "metrics.jsonl");
}

TEST_CASE("a run never writes into a later one that has taken its folder") {
  InMemoryDataset data = noise(4);
  for (const bool keeps_folder : {false, true}) {
    const test::TemporaryFolder parent;
    const fs::path folder = parent.path() / "run";
    std::string later;
    const auto replace = [&](const FitStatus& status) {
      if (status.epoch != 2) return;
      for (const char* name : {"model.safetensors", "checkpoint.safetensors", "metrics.jsonl"})
        fs::remove(folder / name);
      if (!keeps_folder) fs::remove(folder);
      classifier(cpu(), Sgd()).fit(data, {.epochs = 1, .folder = folder});
      later = test::read_file(folder / "model.safetensors");
    };
    CHECK_ERROR(classifier(cpu()).fit(data, {.epochs = 3, .on_epoch = replace, .folder = folder}), IoError,
                "removed");
    CHECK(test::read_file(folder / "model.safetensors") == later);
  }
}
