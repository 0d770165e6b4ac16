#pragma once

#include <string>

#include "internal/host_ops.hpp"
#include "internal/machine.hpp"
#include "support/simulated_driver.hpp"

namespace test {

using namespace trainer::literals;

/// A card whose memory is counted by the real allocator over the simulated driver, while the host computes.
class SimulatedCard final : public trainer::linalg::Memory {
 public:
  static constexpr std::size_t total = 1_GiB, startup = 600_MiB;

  explicit SimulatedCard(std::size_t limit = 0) : allocator(driver, {.limit = limit}) {}

  trainer::Location location() const override { return trainer::Location::device; }
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const std::shared_ptr<void> real = trainer::linalg::heap().allocate(bytes);
    return {real.get(),
            [this, real, block = allocator.allocate(bytes)](void*) { allocator.deallocate(block); }};
  }

  /// Other processes now hold that much.
  void hold(std::size_t bytes) {
    others = bytes;
    driver->set_foreign(others + (loaded ? startup : 0));
  }
  std::size_t free() const { return driver->capacity().free; }

  std::shared_ptr<SimulatedDriver> driver = std::make_shared<SimulatedDriver>();
  trainer::CachingAllocator allocator;
  bool loaded = false;
  std::size_t others = 0;
  std::size_t workspace = 1_MiB;
  bool converges = true;
  /// Runs before each step, to throw or to take memory: "room", "open", "workspace" and "run".
  std::function<void(std::string_view)> before = [](std::string_view) {};
};

class SimulatedGpu final : public trainer::linalg::Gpu {
 public:
  explicit SimulatedGpu(SimulatedCard& card) : card_(card) {}

  bool warm() const override { return card_.loaded; }
  trainer::linalg::GpuRoom room() override {
    card_.before("room");
    const trainer::AllocatorStatistics held = card_.allocator.statistics();
    return {card_.free(), held.cached(),
            held.limit > 0 ? held.limit - held.in_use : trainer::linalg::unlimited,
            card_.loaded ? 0 : SimulatedCard::startup};
  }
  std::optional<std::size_t> workspace(const trainer::linalg::Problem&) override {
    if (!card_.loaded) return std::nullopt;
    card_.before("workspace");
    return card_.workspace;
  }
  void open(std::size_t needed) override {
    card_.before("open");
    if (card_.loaded) return;
    if (card_.free() < needed) release();
    if (card_.free() < SimulatedCard::startup) throw trainer::OutOfMemory("no room for a handle");
    card_.loaded = true;
    card_.hold(card_.others);
  }
  trainer::linalg::Answer<float> run(const trainer::linalg::Job<float>& job) override { return run_job(job); }
  trainer::linalg::Answer<double> run(const trainer::linalg::Job<double>& job) override {
    return run_job(job);
  }
  void finish(bool failed) noexcept override {
    if (failed) release();
  }
  void release() override { card_.allocator.trim(); }

 private:
  template <class T, class Host = trainer::linalg::HostOps<T>, class Dense = typename Host::Dense>
  struct Ops final : Host {
    explicit Ops(SimulatedCard& card) : card(card) {}
    void take_workspace() { card.allocate(card.workspace); }

    bool cholesky(Dense a) override { return take_workspace(), Host::cholesky(a); }
    void cholesky_solve(Dense l, Dense b) override { take_workspace(), Host::cholesky_solve(l, b); }
    void lu_solve(Dense a, Dense b) override { take_workspace(), Host::lu_solve(a, b); }
    void qr(Dense a, Dense r) override { take_workspace(), Host::qr(a, r); }
    bool symmetric_eigen(Dense a, T* values) override {
      return take_workspace(), card.converges && Host::symmetric_eigen(a, values);
    }
    bool svd(Dense a, Dense u, T* values, Dense vt) override {
      return take_workspace(), card.converges && Host::svd(a, u, values, vt);
    }

    SimulatedCard& card;
  };

  template <class T>
  trainer::linalg::Answer<T> run_job(const trainer::linalg::Job<T>& job) {
    card_.before("run");
    Ops<T> ops(card_);
    auto answer = compute(job, ops, card_);
    if (job.a.location == trainer::Location::host) {
      for (auto& part : answer.parts) part = copy_to(trainer::linalg::heap(), part, card_);
    }
    return answer;
  }

  SimulatedCard& card_;
};

/// A machine with that way to the GPU, and the rest as a solver without a context has it.
inline trainer::linalg::Machine machine_with(std::unique_ptr<trainer::linalg::Gpu> gpu) {
  trainer::linalg::Machine machine = trainer::linalg::real_machine(nullptr, {});
  machine.gpu = std::move(gpu);
  return machine;
}

}  // namespace test
