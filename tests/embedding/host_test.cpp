// Life inside another program: its threads, its pauses and its own view of training.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <latch>
#include <numeric>
#include <optional>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "support/contexts.hpp"

using namespace trainer;

namespace {

constexpr int steps = 9, batch = 6, width = 5, classes = 3;

Batch random_batch(Random& random) {
  const Tensor input({steps, batch, width}), labels({steps, batch}, DType::int32),
      lengths({batch}, DType::int32);
  for (float& value : input.values()) value = static_cast<float>(random.normal());
  for (std::int32_t& label : labels.values<std::int32_t>()) label = static_cast<int>(random.below(classes));
  for (std::int32_t& length : lengths.values<std::int32_t>())
    length = 1 + static_cast<int>(random.below(steps));
  return {{input, lengths}, {labels, lengths}};
}

struct Job {
  Job(const ContextOptions& options, std::uint64_t seed)
      : model(Context(options), {.seed = seed}), random(seed) {}

  void train(int count) {
    for (int step = 0; step < count; ++step) training.step(random_batch(random));
  }

  std::vector<float> weights(std::string_view prefix = {}) const {
    std::vector<float> all;
    for (const auto& [name, tensor] : model.parameters()) {
      const Tensor host = model.context().download(tensor);
      if (name.starts_with(prefix)) all.insert(all.end(), host.data(), host.data() + host.size());
    }
    return all;
  }

  Model model;
  Random random;
  Layer& lstm =
      model.add<Lstm>({.input = width, .hidden = 32, .layers = 2, .bidirectional = true, .dropout = 0.2F});
  Layer& head = model.add<Linear>({64, classes});
  Trainer training{model, CrossEntropy(), Adam{.rate = 1e-2}, {.clip = 1}};
};

void check_threads(const ContextOptions& options) {
  constexpr int threads = 4;
  const auto train = [&](int seed) {
    Job job(options, seed);
    job.train(20);
    return job.weights();
  };
  std::latch start(threads);
  std::vector<std::future<std::vector<float>>> running;
  running.reserve(threads);
  for (int seed = 0; seed < threads; ++seed) {
    running.push_back(std::async(std::launch::async, [&, seed] {
      start.arrive_and_wait();
      return train(seed);
    }));
  }
  std::vector<std::vector<float>> together;
  together.reserve(threads);
  for (auto& thread : running) together.push_back(thread.get());

  for (int seed = 0; seed < threads; ++seed) CHECK((together[seed] == train(seed)));
  CHECK((together[0] != together[1]));
  CHECK((together[0] != Job(options, 0).weights()));
}

void check_bursts(const ContextOptions& options) {
  Job unbroken(options, 1), in_bursts(options, 1);
  unbroken.train(12);
  const Context& context = in_bursts.model.context();
  for (int burst = 0; burst < 3; ++burst) {
    in_bursts.train(4);
    context.trim();
    const AllocatorStatistics idle = context.allocator().statistics();
    CHECK(idle.of(Use::activations) + idle.of(Use::workspace) == 0);
  }
  CHECK((in_bursts.weights() == unbroken.weights()));
}

}  // namespace

TEST_CASE("four threads with a context each train the bits that they do alone") {
  check_threads({.device = "cpu", .threads = GENERATE(1, 2)});
}

TEST_CASE("four threads with a context each train the bits that they do alone on the GPU", "[gpu]") {
  if (test::gpu_context()) check_threads({.device = "cuda"});
}

TEST_CASE("giving memory back between bursts changes no bit") { check_bursts({.device = "cpu"}); }

TEST_CASE("giving memory back between bursts changes no bit on the GPU", "[gpu]") {
  if (test::gpu_context()) check_bursts({.device = "cuda"});
}

TEST_CASE("a job moves from thread to thread between calls") {
  Job settled({.device = "cpu"}, 1), moving({.device = "cpu"}, 1);
  settled.train(4);
  for (int step = 0; step < 4; ++step) std::async(std::launch::async, [&] { moving.train(1); }).get();
  CHECK((moving.weights() == settled.weights()));
}

TEST_CASE("a thread with a small stack draws orthogonal weights and trains") {
  const auto work = [](void* /*nothing*/) -> void* {
    Model model(Context({.device = "cpu", .threads = 1}));
    model.add<Lstm>({.input = 2, .hidden = 128, .orthogonal = true});
    model.parameters();
    Job({.device = "cpu", .threads = 1}, 1).train(1);
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_t thread{};
  REQUIRE((pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 128_KiB) == 0));
  REQUIRE(pthread_create(&thread, &attributes, work, nullptr) == 0);
  CHECK(pthread_join(thread, nullptr) == 0);
  pthread_attr_destroy(&attributes);
}

TEST_CASE("a forked child computes with the context that it inherits, and destroys it") {
  std::optional<Model> model(std::in_place, Context({.device = "cpu", .threads = 2}));
  model->add<Lstm>({.input = 2, .hidden = 128});
  const auto predict = [&] { return model->predict(Batch({Tensor({10, 32, 2})})).data()[0]; };
  const float expected = predict();
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
#ifdef __SANITIZE_THREAD__
    const bool same = true;  // it allows no new thread after a fork
#else
    const bool same = predict() == expected;
#endif
    model.reset();
    _exit(same ? 0 : 1);
  }
  int status = -1;
  CHECK((waitpid(child, &status, 0) == child && status == 0));
  CHECK(predict() == expected);
}

TEST_CASE("a frozen layer keeps its weights until it thaws") {
  Job job({.device = "cpu"}, 1);
  job.train(2);  // so that Adam has momentum
  job.lstm.set_frozen(true);
  const std::vector<float> lstm = job.weights("0."), head = job.weights("1.");
  job.train(2);
  CHECK((job.weights("0.") == lstm));
  CHECK((job.weights("1.") != head));
  job.lstm.set_frozen(false);
  job.train(1);
  CHECK((job.weights("0.") != lstm));
}

TEST_CASE("the unreduced losses are those of the real steps") {
  Job job({.device = "cpu"}, 1);
  const Batch data = random_batch(job.random);
  const Evaluation result = job.training.evaluate(data);
  REQUIRE(result.losses.shape() == Shape{steps, batch});
  const auto losses = result.losses.values();
  for (int i = 0; i < steps * batch; ++i)
    CHECK((losses[i] > 0) == (i / batch < data["input"].lengths.data<std::int32_t>()[i % batch]));
  CHECK(std::abs(std::accumulate(losses.begin(), losses.end(), 0.0) / result.totals.loss - 1) < 1e-6);
}
