#include <atomic>

#include <trainer/detail/messages.hpp>

#include "internal/context_state.hpp"
#include "internal/cuda_module.hpp"
#include "internal/machine.hpp"

namespace trainer::linalg {
namespace {

// cuSOLVER is never unloaded, so one solver warms it for all. A bit for each device.
std::atomic<std::uint64_t> warm_devices = 0;

class LocalGpu final : public Gpu {
 public:
  LocalGpu(const std::shared_ptr<const Context>& context, const SolverOptions& options)
      : context_(context),
        own_context_(!context),
        ordinal_(gpu_ordinal(context, options)),
        limit_(options.memory_limit) {}

  bool warm() const override { return (warm_devices & device_bit()) != 0; }

  GpuRoom room() override {
    require<Unavailable>(!context_ || context_->location() != Location::host,
                         "the context is on the CPU, from where only the placement isolated reaches a GPU");
    const internal::SolverSurvey card = internal::cuda_module().solvers().survey(ordinal_);
    ordinal_ = card.ordinal;
    GpuRoom room = context_ ? room_in(*context_) : GpuRoom{};
    room.free = card.free;
    room.startup = (card.has_context ? 0 : card.context_cost) + (opened_ ? 0 : card.solver_cost);
    return room;
  }

  std::optional<std::size_t> workspace(const Problem& problem) override {
    if (warm() && context_ && context_->location() == Location::device) open(0);
    if (!opened_) return std::nullopt;
    std::size_t bytes = 0;
    const auto query = [&](auto& ops) { bytes = workspace_of(problem, ops); };
    problem.double_precision ? with_ops<double>(query) : with_ops<float>(query);
    return bytes;
  }

  void open(std::size_t needed) override {
    if (opened_) return;
    internal::cuda_module().solvers().load();  // first, so that no CUDA context is made in vain
    if (!context_) {
      const std::string device = ordinal_ < 0 ? "cuda" : concat("cuda:", ordinal_);
      context_ =
          std::make_shared<Context>(ContextOptions{.device = device, .memory_limit = limit_, .threads = 1});
    } else if (needed > 0 && room().free < needed) {
      context_->trim();
    }
    ordinal_ = gpu_ordinal(context_, {});
    memory_ = make_context_memory(*context_);
    with_ops<float>([](auto&) {});
    opened_ = true;
    warm_devices |= device_bit();
  }

  Answer<float> run(const Job<float>& job) override { return run_job(job); }
  Answer<double> run(const Job<double>& job) override { return run_job(job); }

  void finish(bool failed) noexcept override {
    try {
      if (failed && context_) context_->state().backend().trim();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the failure before this one is reported
    }
  }

  void release() override {
    if (own_context_ && context_) context_->trim();
  }

 private:
  std::uint64_t device_bit() const {
    return ordinal_ < 0 ? ~std::uint64_t{0} : std::uint64_t{1} << ordinal_ % 64;
  }

  template <class T, class Work>
  void with_ops(const Work& work) {
    internal::Backend& backend = context_->state().backend();
    internal::CudaSolvers& solvers = internal::cuda_module().solvers();
    const internal::SolverResources resources{ordinal_, backend.stream(), &backend.allocator(),
                                              [this](std::size_t bytes) { return memory_->allocate(bytes); }};
    backend.with_device([&] {
      if constexpr (std::same_as<T, float>) {
        work(*solvers.float_ops(resources));
      } else {
        work(*solvers.double_ops(resources));
      }
    });
  }

  template <class T>
  Answer<T> run_job(const Job<T>& job) {
    Answer<T> answer;
    with_ops<T>([&](internal::DenseOps<T>& ops) {
      answer = compute(job, ops, *memory_);
      context_->synchronize();
    });
    if (job.a.location == Location::host) {
      for (Matrix<T>& part : answer.parts) part = copy_to(heap(), part, *memory_);
    }
    return answer;
  }

  std::shared_ptr<const Context> context_;
  bool own_context_;
  int ordinal_;
  std::size_t limit_;
  std::shared_ptr<Memory> memory_;
  bool opened_ = false;
};

}  // namespace

std::unique_ptr<Gpu> make_local_gpu(const std::shared_ptr<const Context>& context,
                                    const SolverOptions& options) {
  return std::make_unique<LocalGpu>(context, options);
}

}  // namespace trainer::linalg
