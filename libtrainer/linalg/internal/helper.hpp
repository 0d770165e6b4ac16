#pragma once

#include <functional>
#include <string>
#include <vector>

#include "internal/placement.hpp"

// cuSOLVER in a program of its own: only the end of a process returns all of its GPU memory.
namespace trainer::linalg {

inline constexpr const char* helper_program = "trainer-solver";

/// What is known of the GPU without the helper. The first two throw Unavailable.
struct HelperSite {
  /// The program and its arguments.
  std::function<std::vector<std::string>()> command;
  /// As a new process would find it.
  std::function<GpuRoom()> room;
  /// Releases what `room` counts as cached.
  std::function<void()> give_way;
};

/// Takes operands on the host only. A helper that dies or hangs is a DeviceError.
std::unique_ptr<Gpu> make_helper_gpu(HelperSite site, const SolverOptions& options);

/// The helper's side: answers the parent's requests until the process ends with it.
void serve_parent(Gpu& gpu);

}  // namespace trainer::linalg
