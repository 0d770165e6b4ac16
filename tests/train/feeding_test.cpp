#include <algorithm>
#include <cmath>
#include <thread>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "support/contexts.hpp"
#include "trainers.hpp"

using namespace trainer;
using test::cpu;
using test::weights_of;

namespace {

constexpr int features = 6;

/// With a label for each step.
InMemoryDataset sequences(const std::vector<int>& lengths, int width = features) {
  InMemoryDataset data;
  Random random(3);
  for (const int length : lengths) {
    const Tensor input({length, width}), target({length}, DType::int32);
    for (float& value : input.values()) value = static_cast<float>(random.uniform() - 0.5);
    for (std::int32_t& label : target.values<std::int32_t>()) label = static_cast<int>(random.below(3));
    data.add(input, target);
  }
  return data;
}

std::vector<int> ragged(int count) {
  std::vector<int> lengths(count);
  for (int i = 0; i < count; ++i) lengths[i] = 1 + i * 7 % 40;
  return lengths;
}

Trainer tagger(const Context& context, int width = features, const Optimizer& optimizer = Adam()) {
  Model model(context, {.seed = 2});
  model.add<Lstm>({.input = width, .hidden = 8, .bidirectional = true, .dropout = 0.2F});
  model.add<Linear>({16, 3});
  return {model, CrossEntropy(), optimizer};
}

Trainer carrying_tagger(const Context& context) {
  Model model(context, {.seed = 2});
  model.add<Lstm>({.input = features, .hidden = 8, .dropout = 0.2F, .carried_sequences = 8});
  model.add<Linear>({8, 3});
  return {model, CrossEntropy(), Adam()};
}

/// A data set as release 0.1's users write them: it knows only batches with elements.
struct Plain final : Dataset {
  explicit Plain(Dataset& wrapped) : data(wrapped) {}
  std::size_t start(const Epoch& epoch) override { return data.start(epoch); }
  Batch batch(std::size_t index) override {
    on_other_thread = on_other_thread || std::this_thread::get_id() != caller;
    return data.batch(index);
  }
  Batch largest() override { return data.largest(); }

  Dataset& data;
  std::thread::id caller = std::this_thread::get_id();
  bool on_other_thread = false;
};

std::vector<float> trained(const Context& context, Dataset& data, FitOptions options = {}) {
  Trainer trainer = carrying_tagger(context);
  options.epochs = 3;
  options.batch_size = 8;
  options.validation = &data;
  const FitResult result = trainer.fit(data, options);
  CHECK(result.data_wait > 0);
  CHECK(result.data_wait < 1);
  std::vector<float> bits = weights_of(trainer);
  bits.push_back(static_cast<float>(result.valid["loss"]));
  return bits;
}

float largest_difference(std::span<const float> some, std::span<const float> others) {
  REQUIRE(some.size() == others.size());
  float largest = 0;
  for (std::size_t i = 0; i < some.size(); ++i) {
    if (const float difference = std::abs(some[i] - others[i]); !(difference <= largest))
      largest = difference;
  }
  return largest;
}

void check_long_sequence(const Context& context) {
  std::vector<int> lengths(16, 5);
  lengths[6] = 600;
  lengths[7] = 0;
  InMemoryDataset data = sequences(lengths);
  data.start({16});
  // A field of those steps without lengths can't be cut, so that batch runs whole.
  const Batch whole = data.batch(0).set("unused", {Tensor({600, 16, 1})});
  Trainer padded = tagger(context, features, Sgd{.rate = 1});
  const std::size_t whole_bytes = padded.bytes_needed(whole);

  Trainer split = tagger(context, features, Sgd{.rate = 1});
  const std::size_t before = memory_usage(context).peak_live;
  const Evaluation evaluated = split.evaluate(data.deferred_batch(0));
  const Tensor predicted({600, 16, 3});
  std::ranges::fill(predicted.values(), NAN);
  split.model().predict(data.batch(0), predicted);
  split.step(data.deferred_batch(0));
  CHECK(memory_usage(context).peak_live - before < whole_bytes / 2);

  const Evaluation wanted = padded.evaluate(whole);
  padded.step(whole);
  CHECK(evaluated.totals.count == wanted.totals.count);
  CHECK(largest_difference(evaluated.output.values(), wanted.output.values()) < 1e-5);
  CHECK(largest_difference(predicted.values(), wanted.output.values()) < 1e-5);
  CHECK(largest_difference(weights_of(split), weights_of(padded)) < 1e-5);
}

}  // namespace

TEST_CASE("deferred batches train the same bits as plain ones, and have their fingerprint") {
  const auto examples = std::make_shared<InMemoryDataset>(sequences(ragged(30)));
  WindowedDataset windows(examples, 16);
  for (Dataset* data : std::initializer_list<Dataset*>{examples.get(), &windows}) {
    const test::TemporaryFolder folder;
    Plain plain(*data);
    const std::vector<float> wanted = trained(cpu(), plain, {.folder = folder.path()});
    CHECK(data->deferred_batch(0)["input"].values.location() == Location::deferred);
    CHECK(trained(cpu(), *data) == wanted);
    CHECK_NOTHROW(carrying_tagger(cpu()).fit(
        *data, {.epochs = 4, .batch_size = 8, .validation = data, .folder = folder.path(), .resume = true}));
  }
}

TEST_CASE("data on the GPU, data gathered by threads and plain batches train the same bits", "[gpu]") {
  const auto resident = test::gpu_context();
  const auto streamed = test::gpu_context({.resident_data = false});
  if (!resident || !streamed) return;
  const auto examples = std::make_shared<InMemoryDataset>(sequences(ragged(100)));
  WindowedDataset windows(examples, 16);
  for (Dataset* data : std::initializer_list<Dataset*>{examples.get(), &windows}) {
    Plain plain(*data);
    const std::vector<float> wanted = trained(*streamed, plain);
    CHECK_FALSE(plain.on_other_thread);
    CHECK(trained(*streamed, *data) == wanted);
    CHECK(trained(*resident, *data) == wanted);
    CHECK(memory_usage(*streamed).resident_data == 0);
    CHECK(memory_usage(*resident).resident_data > 0);
  }
  const MemoryReport::Side report = memory_report(*resident).device.value_or(MemoryReport::Side());
  const auto line = std::ranges::find(report.lines, "data sets", &MemoryReport::Line::name);
  REQUIRE(line != report.lines.end());
  CHECK(line->bytes == static_cast<std::int64_t>(memory_usage(*resident).resident_data));
  resident->trim();
  CHECK(memory_usage(*resident).resident_data == 0);
}

TEST_CASE("data on the GPU counts toward the limit, and is the first to give way", "[gpu]") {
  constexpr int width = 256;
  InMemoryDataset data = sequences(std::vector(1024, 64), width);  // 64 MiB
  const auto train = [&](const Context& context, std::size_t taken_midway) {
    std::vector<bool> was_resident;
    Tensor taken;
    Trainer trainer = tagger(context, width);
    trainer.fit(data, {.epochs = 3, .batch_size = 32, .on_epoch = [&](const FitStatus& status) {
                         was_resident.push_back(status.memory.resident_data >= 64_MiB);
                         if (status.epoch == 1)
                           taken = context.tensor({static_cast<std::int64_t>(taken_midway / 4)});
                       }});
    CHECK(memory_usage(context).peak_reserved <= context.options().memory_limit);
    return std::pair(was_resident, weights_of(trainer));
  };
  const auto roomy = test::gpu_context({.memory_limit = 256_MiB});
  if (!roomy) return;
  const auto [stayed, wanted] = train(*roomy, 4);
  CHECK(stayed == std::vector{true, true, true});
  const auto [gave_way, after_giving_way] =
      train(Context({.device = "cuda", .memory_limit = 256_MiB}), 200_MiB);
  CHECK(gave_way == std::vector{true, false, false});
  CHECK(after_giving_way == wanted);
  const auto [never_fitted, from_host] = train(Context({.device = "cuda", .memory_limit = 64_MiB}), 4);
  CHECK(never_fitted == std::vector(3, false));
  CHECK(from_host == wanted);
}

TEST_CASE("a subclass of InMemoryDataset is fed through its own gather") {
  struct Blanked final : InMemoryDataset {
    Batch gather(std::span<const std::size_t> examples, Random* noise) override {
      Batch batch = InMemoryDataset::gather(examples, noise);
      std::ranges::fill(batch["target"].values.values<std::int32_t>(), -1);
      return batch;
    }
  } data;
  data.add(Tensor({1, features}), 1);
  CHECK_ERROR(tagger(cpu()).fit(data), InvalidArgument, "no targets");
}

TEST_CASE("copies of an InMemoryDataset, and its deferred batches, don't see what is added later") {
  const auto letters = [](std::int32_t id) { return Tensor({1, 1}, std::vector{id}); };
  const auto ids_of = [](const Batch& batch) {
    const Tensor ids = materialize(batch["input"].values);
    CHECK(ids.shape().rank() == 3);
    return std::vector(ids.values<std::int32_t>().begin(), ids.values<std::int32_t>().end());
  };
  InMemoryDataset data;
  for (const std::int32_t id : {1, 2, 3}) data.add(letters(id));
  data.start({});
  const Batch early = data.deferred_batch(0);
  InMemoryDataset copy = data;
  copy.add(letters(9));
  for (const std::int32_t id : {4, 5}) data.add(letters(id));
  data.start({});
  copy.start({});
  CHECK(ids_of(early) == std::vector{1, 2, 3});
  CHECK(ids_of(data.batch(0)) == std::vector{1, 2, 3, 4, 5});
  CHECK(ids_of(copy.batch(0)) == std::vector{1, 2, 3, 9});
}

TEST_CASE("a wrong label in a deferred batch is named") {
  InMemoryDataset data = sequences({2, 2});
  data.add(Tensor({2, features}), Tensor({2}, std::vector<std::int32_t>{0, 3}));
  CHECK_ERROR(tagger(cpu()).fit(data), InvalidArgument, "the label 3 at step 1");
}

TEST_CASE("one long sequence doesn't pad the rest of its batch") { check_long_sequence(cpu()); }

TEST_CASE("one long sequence doesn't pad the rest of its batch on the GPU", "[gpu]") {
  if (const auto context = test::gpu_context({.precision = Precision::fp32})) check_long_sequence(*context);
}
