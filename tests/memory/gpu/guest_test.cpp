#include <cudnn.h>

#include <atomic>
#include <cstdlib>
#include <future>

#include <trainer/cuda.hpp>
#include <trainer/memory.hpp>

#include "internal/shared_library.hpp"
#include "memory/gpu/host_program.hpp"
#include "memory/small_job.hpp"

using namespace trainer;
using test::must;

namespace {

// Made before the CUDA module is loaded, so destroyed after the module's runtime has shut down.
std::optional<Trainer> global_training;

/// Runs the present case again in a process of its own, and returns true there.
bool in_own_process(const std::string& name) {
  if (std::getenv("TRAINER_TEST_CHILD") != nullptr) return true;
  const std::string program = std::filesystem::canonical("/proc/self/exe").string();
  // NOLINTNEXTLINE(bugprone-command-processor)
  CHECK(std::system(("TRAINER_TEST_CHILD=1 '" + program + "' '" + name + "'").c_str()) == 0);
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
