#pragma once

#include <cstddef>
#include <limits>
#include <optional>

#include "internal/job.hpp"

// Where a call runs: plain logic over a small interface, so that every branch runs without a GPU.
namespace trainer::linalg {

inline constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

struct GpuRoom {
  std::size_t free = 0;                 ///< On the card, as the driver sees it.
  std::size_t cached = 0;               ///< What our allocator holds unused.
  std::size_t under_limit = unlimited;  ///< The context's limit less what is in use.
  std::size_t startup = 0;              ///< What a CUDA context and cuSOLVER will still take.
};

/// A way to reach cuSOLVER: in this process, or in the helper.
class Gpu {
 public:
  virtual ~Gpu() = default;

  /// Whether cuSOLVER is loaded. It costs nothing to ask.
  virtual bool warm() const = 0;
  /// Takes no device memory. Throws Unavailable.
  virtual GpuRoom room() = 0;
  /// cuSOLVER's own answer, if it can be had without loading anything.
  virtual std::optional<std::size_t> workspace(const Problem& problem) = 0;
  /// Makes the CUDA context and cuSOLVER's handle, unless they exist. The cache gives way if the card has
  /// less than `needed` free.
  virtual void open(std::size_t needed) = 0;
  /// After open(). The results lie where `job.a` does.
  virtual Answer<float> run(const Job<float>& job) = 0;
  virtual Answer<double> run(const Job<double>& job) = 0;
  /// Follows every call that was placed here, however it ended.
  virtual void finish(bool failed) noexcept = 0;
  /// Gives back all device memory that can be given.
  virtual void release() = 0;
};

/// The side of the square matrix that would take about as long.
double equivalent_size(const Problem& problem);

/// Whether the GPU is worth its latency, and if it is cold, also its loading.
bool suits_gpu(const Problem& problem, bool warm);

/// Somewhat more than cuSOLVER asks for.
std::size_t estimate_workspace(const Problem& problem);

/// Fills in all of a plan but the host's figures. Throws if a placement that was asked for can't be had.
Plan place(const Problem& problem, const SolverOptions& options, Gpu& gpu);

}  // namespace trainer::linalg
