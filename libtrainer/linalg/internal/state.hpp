#pragma once

#include <functional>
#include <optional>

#include "internal/placement.hpp"

namespace trainer::linalg {

/// All that a solver decides by and runs on. Tests put simulated ones in their place.
struct Machine {
  std::unique_ptr<Gpu> gpu;
  /// That of the caller's device matrices; null if there can be none.
  std::shared_ptr<Memory> device;
  std::shared_ptr<Memory> host;
  /// Given what is needed, so that a small call can do with an old reading.
  std::function<std::size_t(std::size_t)> host_available;
  std::function<void(LogLevel, std::string_view)> log;
};

Machine real_machine(const std::shared_ptr<const Context>& context, const SolverOptions& options);

/// The memory of a context's allocator. Its blocks keep the context alive.
std::shared_ptr<Memory> make_context_memory(const Context& context);

/// What the context's allocator adds to the picture.
GpuRoom room_in(const Context& context);

/// Of the context's device if that is a GPU, else as the options say.
int gpu_ordinal(const std::shared_ptr<const Context>& context, const SolverOptions& options);

/// cuSOLVER in this process. Without a context, it makes one when it is opened.
std::unique_ptr<Gpu> make_local_gpu(const std::shared_ptr<const Context>& context,
                                    const SolverOptions& options);

class [[gnu::visibility("hidden")]] Solver::State {
 public:
  State(const SolverOptions& options, Machine machine);

  Plan plan(const Problem& problem);
  template <class T>
  Answer<T> run(const Job<T>& job);
  template <class T>
  Matrix<T> to_host(const View<T>& matrix);
  void release() const { machine_.gpu->release(); }

 private:
  Memory& device() const;
  /// With the results where they were computed.
  template <class T>
  Answer<T> solve(const Job<T>& job, Plan& plan);
  Answer<float> solve_in_double(const Job<float>& job, Plan& plan);
  /// Fills in the host's figures, with `copies` bytes more than the problem's own, or throws OutOfMemory.
  void require_host(const Problem& problem, Plan& plan, std::size_t copies = 0) const;
  /// Nothing if the CPU has to step in; `plan` then says why.
  template <class T>
  std::optional<Answer<T>> try_gpu(const Job<T>& job, Plan& plan);
  template <class T>
  std::optional<Answer<T>> run_on_gpu(const Job<T>& job, Plan& plan);
  template <class T>
  Answer<T> run_on_cpu(Job<T> job);
  template <class T>
  void deliver(Answer<T>& answer, Location location, Plan& plan);

  SolverOptions options_;
  Machine machine_;
};

}  // namespace trainer::linalg
