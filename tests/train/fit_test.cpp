#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <thread>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "internal/schedule.hpp"
#include "support/contexts.hpp"
#include "support/resigned.hpp"
#include "trainers.hpp"

using namespace trainer;
using test::cpu;
using test::weights_of;

namespace {

/// Ragged sequences whose label at each step is the sign of the step before.
std::shared_ptr<InMemoryDataset> signs(int count, std::uint64_t seed) {
  auto data = std::make_shared<InMemoryDataset>();
  Random random(seed);
  for (int example = 0; example < count; ++example) {
    const auto steps = static_cast<std::int64_t>(3 + random.below(9));
    const Tensor input({steps, 1});
    const Tensor target({steps}, DType::int32);
    for (float& value : input.values()) value = static_cast<float>(random.normal());
    for (int t = 1; t < steps; ++t) target.values<std::int32_t>()[t] = input.values()[t - 1] > 0 ? 1 : 0;
    data->add(input, target);
  }
  return data;
}

Trainer make_trainer(const Context& context, const Optimizer& optimizer = Adam{.rate = 0.02},
                     int hidden = 8) {
  Model model(context, {.seed = 3});
  model.add<Lstm>(
      {.input = 1, .hidden = hidden, .dropout = 0.1F, .weight_dropout = 0.1F, .carried_sequences = 4});
  model.add<Linear>({hidden, 2});
  return {model, CrossEntropy(), optimizer, {.clip = 1}};
}

/// Calls `hook` before each training batch.
struct Watched final : Dataset {
  Watched(Dataset& watched, std::function<void(Batch&)> call) : data(watched), hook(std::move(call)) {}
  std::size_t start(const Epoch& epoch) override {
    training = epoch.training;
    return data.start(epoch);
  }
  Batch batch(std::size_t index) override {
    Batch batch = data.batch(index);
    if (training) hook(batch);
    return batch;
  }
  Batch largest() override { return data.largest(); }

  Dataset& data;
  std::function<void(Batch&)> hook;
  bool training = false;
};

void check_exact_resume(const Context& context, const Optimizer& optimizer, Schedule::Kind schedule) {
  const test::TemporaryFolder folder;
  WindowedDataset data(signs(10, 1), 4);
  WindowedDataset valid(signs(3, 2), 4);
  FitOptions options{.epochs = 8,
                     .batch_size = 4,
                     .schedule = {.kind = schedule, .warmup = 0.5, .plateau_epochs = 1},
                     .validation = &valid,
                     .monitor = "accuracy",
                     .higher_is_better = true,
                     .patience = 5,
                     .folder = folder.path() / "unbroken"};
  const FitResult unbroken = make_trainer(context, optimizer).fit(data, options);

  std::atomic<bool> cancel;
  std::optional<Trainer> trainer;
  Watched watched(data, [&](Batch&) { cancel = trainer->steps() % 5 == 4; });
  options.cancel = &cancel;
  options.folder = folder.path() / "broken";
  options.resume = true;
  FitResult resumed{.cancelled = true};
  int runs = 0;
  while (resumed.cancelled) {
    cancel = false;
    resumed = trainer.emplace(make_trainer(context, optimizer)).fit(watched, options);
    ++runs;
  }
  CHECK(runs > 5);
  CHECK(resumed.best_epoch == unbroken.best_epoch);
  CHECK(resumed.train.entries() == unbroken.train.entries());
  CHECK(test::read_file(folder.path() / "broken/model.safetensors") ==
        test::read_file(folder.path() / "unbroken/model.safetensors"));
  const std::string history = test::read_file(folder.path() / "broken/metrics.jsonl");
  CHECK(std::count(history.begin(), history.end(), '\n') == unbroken.epochs);
}

}  // namespace

TEST_CASE("examples come once an epoch, shuffled only for training") {
  InMemoryDataset data;
  for (std::int32_t example = 0; example < 11; ++example) data.add(Tensor({1 + example % 4, 2}), example);
  const auto order = [&](const Epoch& epoch) {
    std::vector<int> labels;
    for (std::size_t index = 0, count = data.start(epoch); index < count; ++index) {
      const Batch batch = data.batch(index);
      for (const int label : batch["target"].values.values<std::int32_t>()) labels.push_back(label);
    }
    return labels;
  };
  const std::vector<int> plain = order({4, false, 1});
  const std::vector<int> shuffled = order({4, true, 1});
  CHECK(plain == std::vector{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  CHECK(std::is_permutation(plain.begin(), plain.end(), shuffled.begin(), shuffled.end()));
  CHECK(shuffled == order({3, true, 1}));
  CHECK(shuffled != order({4, true, 2}));
  data.start({2});
  CHECK(data.largest()["input"].values.shape() == Shape{4, 2, 2});
  CHECK_ERROR(data.batch(6), InvalidArgument, "no batch 6");
  CHECK_ERROR(data.add(Tensor({2, 3}), 0), InvalidArgument, "example 11");
  CHECK(data.size() == 11);
}

TEST_CASE("windows give every step once, in order, and restart at each example") {
  Random random(4);
  for (int round = 0; round < 30; ++round) {
    auto examples = std::make_shared<InMemoryDataset>();
    std::multiset<int> wanted;
    for (std::size_t example = 0, count = 1 + random.below(7); example < count; ++example) {
      const Tensor ids({static_cast<std::int64_t>(random.below(12) + (example == 0 ? 1 : 0))}, DType::int32);
      for (std::size_t t = 0; t < ids.size(); ++t)
        wanted.insert(ids.values<std::int32_t>()[t] = 100 * example + t);
      examples->add(ids);
    }
    WindowedDataset windows(examples, 1 + static_cast<int>(random.below(5)));
    std::multiset<int> seen;
    int last[3] = {};
    bool in_order = true;
    for (std::size_t index = 0, count = windows.start({3, true, random.bits()}); index < count; ++index) {
      const Batch batch = windows.batch(index);
      const Sequences& input = batch["input"];
      for (int b = 0; b < batch.size(); ++b) {
        for (int t = 0; t < (input.lengths ? input.lengths.data<std::int32_t>()[b] : input.steps()); ++t) {
          const int id = input.values.data<std::int32_t>()[t * batch.size() + b];
          const bool restarts = t == 0 && batch["restart"].values.data<std::int32_t>()[b] != 0;
          in_order = in_order && (restarts ? id % 100 == 0 : id == last[b] + 1);
          seen.insert(last[b] = id);
        }
      }
    }
    CHECK(in_order);
    CHECK(seen == wanted);
  }
}

TEST_CASE("schedules warm up, fall and cut") {
  const Schedule cosine{.kind = Schedule::Kind::cosine, .warmup = 2};
  CHECK(internal::rate_factor(cosine, 0.5, 10, 0) == 0.25);
  CHECK(internal::rate_factor(cosine, 2, 10, 0) == 1);
  CHECK(std::abs(internal::rate_factor(cosine, 6, 10, 0) - 0.5) < 1e-12);
  CHECK(internal::rate_factor(cosine, 10, 10, 0) == 0);
  CHECK(internal::rate_factor({.kind = Schedule::Kind::plateau}, 5, 10, 2) == 0.25);
  CHECK_ERROR(internal::check_schedule({.warmup = -1}), InvalidArgument, "warm-up");
}

TEST_CASE("fit learns, and ends with the best epoch's weights") {
  Trainer trainer = make_trainer(cpu());
  WindowedDataset data(signs(64, 1), 20);
  WindowedDataset valid(signs(16, 2), 20);
  CHECK(trainer.fit(data, {.epochs = 10, .batch_size = 4, .validation = &valid}).valid["accuracy"] > 0.9);

  std::vector<std::vector<float>> weights;
  std::vector<double> rates;
  const double losses[] = {3, 1, 2, 2, 2, 0};
  const FitResult result =
      trainer.fit(data, {.epochs = 6,
                         .batch_size = 4,
                         .schedule = {.kind = Schedule::Kind::plateau, .plateau_epochs = 2},
                         .validate = [&] { return Metrics{{"loss", losses[weights.size()]}}; },
                         .patience = 3,
                         .on_epoch =
                             [&](const FitStatus& status) {
                               weights.push_back(weights_of(trainer));
                               rates.push_back(status.rate);
                             }});
  CHECK(result.best_epoch == 2);
  CHECK(rates == std::vector{0.02, 0.02, 0.02, 0.02, 0.01});
  CHECK(weights_of(trainer) == weights[1]);
  CHECK(trainer.rate() == 0.02);
  CHECK_ERROR(trainer.fit(data, {.epochs = 0}), InvalidArgument, "epochs");
  CHECK_ERROR(trainer.fit(data, {.batch_size = 4, .validation = &valid, .monitor = "f1"}), InvalidArgument,
              "higher_is_better");
  CHECK_ERROR(
      trainer.fit(data, {.batch_size = 4, .validation = &valid, .monitor = "f1", .higher_is_better = true}),
      InvalidArgument, "no metric \"f1\"");
  InMemoryDataset empty;
  CHECK_ERROR(trainer.fit(empty), InvalidArgument, "empty");
}

TEST_CASE("the best accuracy is the highest, and predictions start afresh after validation") {
  WindowedDataset data(signs(64, 1), 20);
  WindowedDataset valid(signs(16, 2), 20);
  double highest = 0, lowest = 1;
  const auto on_epoch = [&](const FitStatus& status) {
    highest = std::max(highest, status.valid["accuracy"]);
    lowest = std::min(lowest, status.valid["accuracy"]);
  };
  Trainer trainer = make_trainer(cpu());
  const FitResult result = trainer.fit(
      data,
      {.epochs = 5, .batch_size = 4, .validation = &valid, .monitor = "accuracy", .on_epoch = on_epoch});
  CHECK(lowest < highest);
  CHECK(result.valid["accuracy"] == highest);

  const Batch batch({Tensor({2, 4, 1})});
  const Tensor first = trainer.model().predict(batch);
  trainer.model().reset_carried_states();
  const Tensor afresh = trainer.model().predict(batch);
  CHECK(std::ranges::equal(first.values(), afresh.values()));
}

TEST_CASE("a first batch without targets sets no bound for divergence") {
  InMemoryDataset data;
  for (int example = 0; example < 8; ++example) data.add(Tensor({1, 1}), Tensor({1, 1}, std::vector{100.0F}));
  Model model(cpu());
  model.add<Linear>({1, 1});
  Trainer trainer(model, MeanSquaredError(), Adam());
  Watched blanked(data, [&](Batch& batch) {
    if (trainer.steps() == 0) std::ranges::fill(batch["target"].values.values(), NAN);
  });
  CHECK(trainer.fit(blanked, {.epochs = 4, .batch_size = 2}).train["loss"] > 1000);
}

TEST_CASE("windows refuse to part a sequence from its one label") {
  auto examples = std::make_shared<InMemoryDataset>();
  examples->add(Tensor({6, 1}), 1);
  CHECK(WindowedDataset(examples, 6).start({}) == 1);
  CHECK_ERROR(WindowedDataset(examples, 5).start({}), InvalidArgument, "\"target\" of example 0");
}

TEST_CASE("another thread can cancel") {
  WindowedDataset data(signs(8, 1), 20);
  std::atomic<bool> started;
  std::atomic<bool> cancel;
  const std::jthread other([&] {
    started.wait(false);
    cancel = true;
  });
  const auto on_epoch = [&](const FitStatus&) {
    started = true;
    started.notify_one();
  };
  CHECK(make_trainer(cpu())
            .fit(data, {.epochs = 1'000'000, .batch_size = 4, .on_epoch = on_epoch, .cancel = &cancel})
            .cancelled);
}

TEST_CASE("a run that is stopped every few steps ends as an unbroken one") {
  check_exact_resume(cpu(), AdamW{.rate = 0.02}, Schedule::Kind::cosine);
  check_exact_resume(cpu(), Sgd{.rate = 0.3, .momentum = 0.9}, Schedule::Kind::plateau);
}

TEST_CASE("a run that is stopped every few steps ends as an unbroken one on the GPU", "[gpu]") {
  for (const Precision precision : {Precision::automatic, Precision::fp16}) {
    const auto context = test::gpu_context({.precision = precision});
    if (context) check_exact_resume(*context, AdamW{.rate = 0.02}, Schedule::Kind::cosine);
  }
}

TEST_CASE("a loop of steps goes on from its checkpoint to the same bits") {
  const test::TemporaryFolder folder;
  const auto file = folder.path() / "checkpoint.safetensors";
  WindowedDataset data(signs(16, 1), 4);
  REQUIRE(data.start({4, true, 1}) >= 6);
  const auto run = [&](Trainer& trainer, int end) {
    while (trainer.steps() < end) trainer.step(data.batch(trainer.steps()));
  };
  Trainer unbroken = make_trainer(cpu());
  unbroken.set_rate(0.05);
  run(unbroken, 3);
  unbroken.save_checkpoint(file, {{"place", "third"}});
  run(unbroken, 6);

  Trainer resumed = make_trainer(cpu());
  resumed.load_checkpoint(file);
  CHECK(resumed.steps() == 3);
  run(resumed, 6);
  CHECK(weights_of(resumed) == weights_of(unbroken));
  CHECK(resumed.take_progress().totals.loss == unbroken.take_progress().totals.loss);
  CHECK(load_metadata(file).at("place") == "third");

  Trainer other = make_trainer(cpu(), Sgd());
  const std::vector<float> before = weights_of(other);
  CHECK_ERROR(other.load_checkpoint(file), InvalidArgument, "optimizer");
  CHECK(weights_of(other) == before);
  CHECK_ERROR(other.save_checkpoint(file, {{"trainer.kind", "model"}}), InvalidArgument, "trainer.");
  CHECK_ERROR(resumed.fit(data, {.batch_size = 4, .folder = folder.path(), .resume = true}), InvalidArgument,
              "load_checkpoint");

  Trainer fitted = make_trainer(cpu());
  fitted.fit(data, {.epochs = 1, .batch_size = 4, .folder = folder.path() / "fit"});
  resumed.load_checkpoint(folder.path() / "fit/checkpoint.safetensors");
  CHECK(weights_of(resumed) == weights_of(fitted));
}

TEST_CASE("a folder is never overwritten, nor resumed with something else") {
  const test::TemporaryFolder folder;
  WindowedDataset data(signs(8, 1), 20);
  WindowedDataset other(signs(8, 2), 20);
  FitOptions options{.epochs = 2, .batch_size = 4, .folder = folder.path()};
  make_trainer(cpu()).fit(data, options);
  const std::string model = test::read_file(folder.path() / "model.safetensors");
  CHECK_ERROR(make_trainer(cpu()).fit(data, options), InvalidArgument, "earlier run");
  options.resume = true;
  CHECK_ERROR(make_trainer(cpu()).fit(other, options), InvalidArgument, "training data");
  CHECK_ERROR(make_trainer(cpu(), Adam(), 9).fit(data, options), InvalidArgument, "layers");
  CHECK_ERROR(make_trainer(cpu(), Sgd()).fit(data, options), InvalidArgument, "optimizer");
  CHECK(test::read_file(folder.path() / "model.safetensors") == model);

  std::string log;
  const Context logged(
      {.device = "cpu", .threads = 1, .log = [&](LogLevel, std::string_view line) { log += line; }});
  options.epochs = 3;
  Trainer slower = make_trainer(logged, Adam{.rate = 0.001});
  CHECK(slower.fit(data, options).epochs == 3);
  CHECK(slower.steps() == 6);
  CHECK(slower.rate() == 0.001);
  CHECK(log.find("inexact, because this differs from the earlier run's: learning rate") != std::string::npos);
}

TEST_CASE("a bad batch is skipped, and lasting divergence keeps the last good model") {
  const test::TemporaryFolder folder;
  WindowedDataset data(signs(16, 1), 20);
  int steps = 0;
  Watched poisoned(data, [&](Batch& batch) {
    ++steps;
    if (steps == 2 || steps > 8) batch["input"].values.values()[0] = NAN;
  });
  Trainer trainer = make_trainer(cpu());
  std::vector<float> good;
  const auto on_epoch = [&](const FitStatus& status) {
    if (status.epoch != 2) return;
    CHECK(status.skipped == 1);
    good = weights_of(trainer);
  };
  CHECK_ERROR(
      trainer.fit(poisoned, {.epochs = 50, .batch_size = 4, .on_epoch = on_epoch, .folder = folder.path()}),
      Diverged, "lower the learning rate");
  CHECK(steps == 20);
  const Trainer loaded = make_trainer(cpu());
  load_weights(loaded.model(), folder.path() / "model.safetensors");
  CHECK(weights_of(loaded) == good);

  Trainer reckless = make_trainer(cpu(), Sgd{.rate = 1e9});
  const std::vector<float> first = weights_of(reckless);
  CHECK_THROWS_AS(reckless.fit(data, {.epochs = 2, .batch_size = 4}), Diverged);
  CHECK(weights_of(reckless) == first);
}

TEST_CASE("a changed checkpoint resumes or gets an error") {
  const test::TemporaryFolder folder;
  WindowedDataset data(signs(4, 1), 20);
  const FitOptions options{.epochs = 2, .batch_size = 4, .folder = folder.path(), .resume = true};
  make_trainer(cpu()).fit(data, {.epochs = 1, .batch_size = 4, .folder = folder.path()});
  const std::string good = test::read_file(folder.path() / "checkpoint.safetensors");
  std::mt19937 random(6);  // NOLINT(bugprone-random-generator-seed)
  int refused = 0;
  const int rounds = test::fuzz_rounds(100);
  for (int round = 0; round < rounds; ++round) {
    folder.write("checkpoint.safetensors", test::with_changed_header(good, random));
    try {
      make_trainer(cpu()).fit(data, options);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > rounds / 3);
  CHECK(refused < rounds);
}
