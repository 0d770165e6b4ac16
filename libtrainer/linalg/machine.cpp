#include "internal/state.hpp"

namespace trainer::linalg {
namespace {

class NoGpu final : public Gpu {
 public:
  bool warm() const override { return false; }
  GpuRoom room() override { refuse(); }
  std::optional<std::size_t> workspace(const Problem&) override { return std::nullopt; }
  void open(std::size_t) override { refuse(); }
  Answer<float> run(const Job<float>&) override { refuse(); }
  Answer<double> run(const Job<double>&) override { refuse(); }
  void release() override {}

 private:
  [[noreturn]] static void refuse() { throw Unavailable("this build solves only on the CPU"); }
};

}  // namespace

Machine real_machine(const std::optional<Context>&, const SolverOptions&) {
  return {.gpu = std::make_unique<NoGpu>(),
          .host = {std::shared_ptr<void>(), &heap()},
          .host_available = [](std::size_t) { return unlimited; }};
}

}  // namespace trainer::linalg
