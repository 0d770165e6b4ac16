// A CUDA program that trains on its own stream, from its own buffers, with memory from its own allocator.
// Its work and the library's are ordered by the stream alone: the loop never waits for a step.
#include <cmath>
#include <vector>

#include <trainer/trainer.hpp>

#include "cuda_host.hpp"

namespace {

/// Stands for the program's allocator, such as a pool of RMM's.
class CountingAllocator final : public trainer::Upstream {
 public:
  void* allocate(std::size_t bytes, trainer::Stream /*stream*/) override {
    void* memory = nullptr;
    if (cudaMalloc(&memory, bytes) != cudaSuccess) {
      cudaGetLastError();  // clears it
      return nullptr;
    }
    lent += bytes;
    return memory;
  }
  void deallocate(void* memory, std::size_t bytes) noexcept override {
    cudaFree(memory);
    lent -= bytes;
  }

  std::size_t lent = 0;
};

constexpr int steps = 32, batch = 64, values = steps * batch, recorded = 100;

/// Learns to repeat a signal one step late, and returns the squared error on a part that it never saw.
double learn(const trainer::ContextOptions& options, const float* signal) {
  auto* const stream = static_cast<cudaStream_t>(options.stream.value_or(nullptr));
  const OwnBuffer input = make_buffer(values), target = make_buffer(values), output = make_buffer(values);
  const auto view = [](const OwnBuffer& buffer) {
    return trainer::Tensor::view(buffer.get(), {steps, batch, 1}, trainer::Location::device);
  };
  // Stands for the program's kernels, which fill the buffers anew while earlier steps are still queued.
  const auto produce = [&](int part) {
    const float* from = signal + part * values;
    check(cudaMemcpyAsync(input.get(), from, values * sizeof(float), cudaMemcpyDeviceToDevice, stream));
    check(cudaMemsetAsync(target.get(), 0, batch * sizeof(float), stream));
    check(cudaMemcpyAsync(target.get() + batch, from, (values - batch) * sizeof(float),
                          cudaMemcpyDeviceToDevice, stream));
  };

  const trainer::Context context(options);
  trainer::Model model(context);
  model.add<trainer::Lstm>({.input = 1, .hidden = 64});
  model.add<trainer::Linear>({.input = 64, .output = 1});
  trainer::Trainer training(model, trainer::MeanSquaredError{}, trainer::Adam{.rate = 1e-2});
  for (int step = 0; step < 600; ++step) {
    produce(step % (recorded - 1));
    training.step({{view(input)}, {view(target)}});
  }

  produce(recorded - 1);
  model.predict(trainer::Batch({view(input)}), view(output));
  std::vector<float> guess(values), truth(values);
  check(cudaMemcpyAsync(guess.data(), output.get(), values * sizeof(float), cudaMemcpyDeviceToHost, stream));
  check(cudaMemcpyAsync(truth.data(), target.get(), values * sizeof(float), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  double error = 0;
  for (int i = 0; i < values; ++i) error += std::pow(guess[i] - truth[i], 2) / values;
  return error;
}

bool example() {
  const OwnStream stream = make_stream();
  std::vector<float> noise(std::size_t{recorded} * values);
  trainer::Random random(1);
  for (float& value : noise) value = static_cast<float>(random.normal());
  const OwnBuffer signal = make_buffer(noise.size());
  check(cudaMemcpyAsync(signal.get(), noise.data(), noise.size() * sizeof(float), cudaMemcpyHostToDevice,
                        stream.get()));

  const auto allocator = std::make_shared<CountingAllocator>();
  const double error = learn({.device = "cuda", .stream = stream.get(), .upstream = allocator}, signal.get());
  std::printf("squared error %.4f, from 1; %zu bytes are still lent to the library\n", error,
              allocator->lent);
  return error < 0.02 && allocator->lent == 0;
}

}  // namespace

int main() { return run_on_gpu(example); }
