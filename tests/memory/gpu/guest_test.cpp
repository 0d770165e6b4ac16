#include <cudnn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <future>

#include <trainer/cuda.hpp>
#include <trainer/memory.hpp>
#include <trainer/program.hpp>

#include "internal/context_state.hpp"
#include "internal/shared_library.hpp"
#include "memory/gpu/host_program.hpp"
#include "memory/small_job.hpp"
#include "mocks/mocks.hpp"

using namespace trainer;
using test::must;

namespace {

// Made before the CUDA module is loaded, so destroyed after the module's runtime has shut down.
std::optional<Trainer> global_training;

/// Runs the present case again in a process of its own, and returns true there.
bool in_own_process(const std::string& name, const std::string& environment = "") {
  if (std::getenv("TRAINER_TEST_CHILD") != nullptr) return true;
  const std::string program = std::filesystem::canonical("/proc/self/exe").string();
  // NOLINTNEXTLINE(bugprone-command-processor)
  CHECK(std::system((environment + " TRAINER_TEST_CHILD=1 '" + program + "' '" + name + "'").c_str()) == 0);
  return false;
}

}  // namespace

TEST_CASE("two threads on two streams train as they do one after the other", "[gpu]") {
  if (!test::gpu_context()) return;
  for (const Engine engine : {Engine::cudnn, Engine::automatic}) {
    const auto train = [=] { return test::train_briefly(Context({.device = "cuda", .engine = engine}), 40); };
    const std::vector<float> alone = train();
    auto other = std::async(std::launch::async, [&] { return train() == alone && train() == alone; });
    CHECK((train() == alone));
    CHECK(other.get());
  }
}

TEST_CASE("a host on stream 0, with its own cuDNN and a busy thread, works beside the library", "[gpu]") {
  const auto own_stream = test::gpu_context({.engine = Engine::cudnn});
  if (!own_stream) return;
  const std::vector<float> expected = test::train_briefly(*own_stream);

  static const internal::SharedLibrary cudnn("libcudnn.so.9");
  cudnnHandle_t handle = nullptr;
  REQUIRE(TRAINER_SYMBOL(cudnn, cudnnCreate)(&handle) == CUDNN_STATUS_SUCCESS);
  void* buffer = nullptr;
  must(cudaMalloc(&buffer, 4_MiB));
  must(cudaMemset(buffer, 9, 4_MiB));
  std::atomic<bool> finished = false;
  auto host = std::async(std::launch::async, [&] {
    const test::OwnStream stream;
    while (!finished) {
      void* own = nullptr;
      must(cudaMalloc(&own, 1_MiB));
      must(cudaMemsetAsync(own, 1, 1_MiB, stream.get()));
      must(cudaStreamSynchronize(stream.get()));
      must(cudaFree(own));
    }
  });
  std::vector<float> trained;
  CHECK_NOTHROW(trained = test::train_briefly(
                    Context({.device = "cuda", .engine = Engine::cudnn, .stream = Stream{}})));
  finished = true;
  CHECK_NOTHROW(host.get());
  CHECK((trained == expected));
  CHECK(test::is_filled(buffer, 4_MiB, 9));
  CHECK(TRAINER_SYMBOL(cudnn, cudnnDestroy)(handle) == CUDNN_STATUS_SUCCESS);
  must(cudaFree(buffer));
}

TEST_CASE("without graphs, a host may wait for the device at any time", "[gpu]") {
  const auto with_graphs = test::gpu_context();
  if (!with_graphs) return;
  std::atomic<bool> finished = false;
  const std::vector<float> expected = test::train_briefly(*with_graphs);
  const Context context({.device = "cuda", .graphs = false});
  auto host = std::async(std::launch::async, [&] {
    while (!finished) must(cudaDeviceSynchronize());
  });
  Trainer training = test::small_trainer(context);
  for (int step = 0; step < 6; ++step) CHECK_NOTHROW(training.step(test::small_batch(10 + step % 2 * 30)));
  finished = true;
  CHECK_NOTHROW(host.get());
  CHECK(context.state().graphs().size() == 0);
  CHECK(context.state().arena_capacity() > 0);
  CHECK((test::weights_of(training) == expected));
}

TEST_CASE("a spoilt capture is tried again", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  const Model model = test::small_trainer(*context).model();
  int calls = 0;
  Program program(model, Mode::infer, [&](Pass& pass) {
    const Tensor output = model.layers().forward(pass, pass.batch()["input"]).values;
    // The first call plans, the second runs directly, and the third is captured.
    if (++calls == 3) std::thread([] { static_cast<void>(cudaDeviceSynchronize()); }).join();
    return std::vector{output};
  });
  const Batch batch = test::small_batch(16);
  const auto run = [&] { return context->download(program.run(batch)[0]).data()[0]; };
  const float expected = run();
  CHECK(run() == expected);
  CHECK(context->state().graphs().size() == 0);
  for (int again = 0; again < 4; ++again) CHECK(run() == expected);
  CHECK(context->state().graphs().size() == 1);
}

TEST_CASE("a context dies beside another thread's capture, and in a forked child", "[gpu]") {
  if (!test::has_gpu()) return;
  std::optional<Trainer> training =
      test::small_trainer(Context({.device = "cuda", .engine = GENERATE(Engine::cudnn, Engine::automatic)}));
  for (int step = 0; step < 3; ++step) training->step(test::small_batch(20));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    training.reset();
    _exit(0);
  }
  int status = -1;
  CHECK((waitpid(child, &status, 0) == child && status == 0));
  training->step(test::small_batch(20));

  const test::OwnStream stream;
  cudaGraph_t graph = nullptr;
  must(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  std::thread([&] { training.reset(); }).join();
  REQUIRE(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess);
  must(cudaGraphDestroy(graph));
}

TEST_CASE("the report explains an empty context, a model in training, and local memory", "[gpu]") {
  if (!test::has_gpu() || !in_own_process("the report explains an empty context*")) return;
  const Context context({.device = "cuda", .engine = Engine::cudnn});
  const auto unexplained = [&] {
    const MemoryReport report = memory_report(context);
    INFO(to_string(report));
    const std::int64_t on_device = report.device.value_or(MemoryReport::Side{}).lines.back().bytes;
    CHECK(std::abs(report.host.lines.back().bytes) <= 0.05 * report.host.total);
    CHECK(std::abs(on_device) <= 0.02 * memory_usage(context).device_used.value_or(0));
    return on_device;
  };
  unexplained();
  Trainer training = test::small_trainer(context, 256);
  for (int step = 0; step < 4; ++step) training.step(test::small_batch(10 + step % 2 * 30));
  training.take_progress();
  const std::int64_t before = unexplained();
  // The line for local memory is computed, so it must move exactly as the driver's figure does.
  must(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  CHECK(std::abs(unexplained() - before) <= static_cast<std::int64_t>(4_MiB));
}

TEST_CASE("where NVML knows no processes the report says that it counts them all", "[gpu]") {
  if (!test::has_gpu() || !in_own_process("where NVML knows no processes*", test::preloading("nvml"))) return;
  const Context context({.device = "cuda"});
  const MemoryUsage usage = memory_usage(context);
  CHECK((usage.device_used > 0U && !usage.device_others));
  CHECK(to_string(memory_report(context)).find("used by all processes") != std::string::npos);
}

TEST_CASE("a cuDNN for another CUDA is refused only where it is needed", "[gpu]") {
  const std::string other = CUDART_VERSION / 1000 == 12 ? "13" : "12";
  const std::string environment = test::preloading("cudnn") + " MOCK_CUDNN_CUDA=" + other + "080";
  if (!test::has_gpu() || !in_own_process("a cuDNN for another CUDA*", environment)) return;
  const std::string reason = "built for CUDA " + other;
  CHECK_ERROR(test::train_briefly(Context({.device = "cuda", .engine = Engine::cudnn})), Unavailable, reason);

  const Context context({.device = "cuda"});
  CHECK_ERROR(cuda::lease_cudnn(context), Unavailable, reason);
  Model projected(context);
  projected.add<Lstm>({.input = 8, .hidden = 32, .projection = 16});
  CHECK_ERROR(projected.predict(test::small_batch(4)), Unavailable, reason);

  // A batch that is wide enough for cuDNN to be looked for.
  const auto predict = [](const Context& on) {
    Model model(on);
    model.add<Lstm>({.input = 8, .hidden = 1024});
    const Tensor output = model.predict(test::small_batch(2, 4096));
    return std::vector(output.values().begin(), output.values().end());
  };
  CHECK((predict(context) == predict(Context({.device = "cuda", .engine = Engine::fused}))));
}

TEST_CASE("contexts that come and go leave memory where the first left it", "[gpu]") {
  if (!test::gpu_context()) return;
  const auto train = [] { test::train_briefly(Context({.device = "cuda", .engine = Engine::cudnn}), 3); };
  train();
  const std::size_t after_first = test::device_used();
  for (int round = 0; round < 20; ++round) train();
  CHECK(test::device_used() <= after_first);
}

TEST_CASE("after a reset and at exit", "[gpu]") {
  if (!test::has_gpu() || !in_own_process("after a reset and at exit")) return;
  const auto make = [] { return Context({.device = "cuda", .engine = Engine::cudnn}); };
  const std::vector<float> before = test::train_briefly(make());
  must(cudaDeviceReset());
  CHECK((test::train_briefly(make()) == before));

  global_training = test::small_trainer(make());
  for (int step = 0; step < 3; ++step) global_training->step(test::small_batch(20));
  std::promise<void> trained;
  std::future<void> ready = trained.get_future();
  std::thread([make, trained = std::move(trained)]() mutable {
    Trainer training = test::small_trainer(make());
    training.step(test::small_batch(20));
    trained.set_value();
    std::this_thread::sleep_for(std::chrono::hours(1));
  }).detach();
  ready.get();
}
