#include "internal/cpu_backend.hpp"

#include <chrono>
#include <cstring>

#include <trainer/detail/messages.hpp>

#include "machine.hpp"

namespace trainer::internal {
namespace cpu {
namespace {

class HostStopwatch final : public Stopwatch {
 public:
  void start() override { start_ = std::chrono::steady_clock::now(); }
  void stop() override { stop_ = std::chrono::steady_clock::now(); }
  double seconds() override { return std::chrono::duration<double>(stop_ - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_, stop_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const ContextOptions& options)
      : allocator_(make_host_driver(),
                   {.limit = options.memory_limit, .caching = options.caching, .upstream = options.upstream}),
        machine_{best_vector_kernels(), ThreadPool(thread_count(options))} {}

  std::string device() const override { return "cpu"; }
  std::string description() const override {
    const int threads = machine_.pool.threads();
    return concat(threads, threads == 1 ? " thread, " : " threads, ", machine_.vector.name);
  }
  Location location() const override { return Location::host; }
  CachingAllocator& allocator() override { return allocator_; }

  void with_device(const std::function<void()>& work) override {
    const FastFloatMode mode;
    work();
  }
  void convert(Arena& arena, std::span<const Conversion> conversions) override {
    if (arena.planning()) return;
    constexpr std::size_t run = 4096;
    for (const Conversion& conversion : conversions) {
      machine_.for_pieces(static_cast<int>(divide_up(conversion.count, run)), run, [&](Interval runs) {
        convert_on_host(conversion, runs.first * run, std::min(runs.end() * run, conversion.count));
      });
    }
  }

  void copy(void* to, std::size_t to_stride, const void* from, std::size_t from_stride, std::size_t bytes,
            std::size_t rows) override {
    for (std::size_t row = 0; row < rows && bytes > 0; ++row) {
      std::memmove(static_cast<std::byte*>(to) + row * to_stride,
                   static_cast<const std::byte*>(from) + row * from_stride, bytes);
    }
  }
  void zero(void* to, std::size_t bytes) override {
    if (bytes > 0) std::memset(to, 0, bytes);
  }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return std::make_unique<HostStopwatch>(); }

  Precision choose_precision(std::span<const RecurrentShape> /*layers*/) const override {
    return Precision::fp32;
  }
  std::unique_ptr<RecurrentEngine> make_engine(const RecurrentShape& shape,
                                               Precision /*precision*/) override {
    return make_recurrent_engine(machine_, shape);
  }
  void run(Arena& arena, const op::Any& operation) override {
    std::visit([&](const auto& chosen) { execute(machine_, arena, chosen); }, operation);
  }
  std::unique_ptr<GradientReducer> make_reducer(const Group& group) override {
    return make_host_reducer(group.communicator());
  }

 private:
  CachingAllocator allocator_;
  Machine machine_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const ContextOptions& options) {
  constexpr int max_threads = 4096;
  require(options.threads <= max_threads, "threads must be at most ", max_threads, ", not ", options.threads);
  require<Unavailable>(options.engine == Engine::automatic, "the engine ", options.engine,
                       " needs a GPU, and the device is the CPU; use the engine auto, or a GPU");
  require<Unavailable>(options.precision == Precision::automatic || options.precision == Precision::fp32,
                       "the precision ", options.precision,
                       " needs a GPU, and the device is the CPU, which computes in fp32; use the precision "
                       "auto or fp32, or a GPU");
  return std::make_unique<cpu::CpuBackend>(options);
}

}  // namespace trainer::internal
