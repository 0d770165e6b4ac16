#pragma once

#include <functional>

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
Solver solver_on(Machine machine, const SolverOptions& options = {});

/// The memory of a context's allocator. Its blocks keep the context alive.
std::shared_ptr<Memory> make_context_memory(const Context& context);

/// What the context's allocator adds to the picture.
GpuRoom room_in(const Context& context);

/// Of the context's device if that is a GPU, else as the options say.
int gpu_ordinal(const std::shared_ptr<const Context>& context, const SolverOptions& options);

/// cuSOLVER in this process. Without a context, it makes one when it is opened.
std::unique_ptr<Gpu> make_local_gpu(const std::shared_ptr<const Context>& context,
                                    const SolverOptions& options);

}  // namespace trainer::linalg
