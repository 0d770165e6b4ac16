#include "internal/placement.hpp"

#include <algorithm>
#include <cmath>

#include <trainer/detail/messages.hpp>

namespace trainer::linalg {
namespace {

using detail::format_bytes;

/// The equivalent sizes from which the GPU is taken.
struct Crossover {
  double on_device, from_host, cold;
};

// By operation. The first two come from `trainer bench linalg`; see docs/internals.md.
constexpr Crossover crossovers[] = {{112, 160, 1024}, {256, 640, 1536}, {176, 176, 1024}, {80, 96, 512},
                                    {384, 384, 512},  {64, 64, 512},    {384, 384, 512}};

// The allocator takes memory from the driver in whole pages, and a call holds a few blocks.
constexpr std::size_t rounding = 8_MiB;

std::size_t minus(std::size_t a, std::size_t b) { return a > b ? a - b : 0; }

Plan on_cpu(Reason reason, std::string why) { return {.reason = reason, .why = std::move(why)}; }

/// Weighs the problem against the limit and against the card, and reports the tighter.
Plan weigh(const Problem& problem, const SolverOptions& options, Gpu& gpu) {
  const bool automatic = options.placement == Placement::automatic;
  const std::optional<std::size_t> queried = gpu.workspace(problem);
  const GpuRoom room = gpu.room();
  const std::size_t bytes =
      peak_bytes(problem, Location::device, queried ? *queried : estimate_workspace(problem)) + rounding;
  const std::size_t limit =
      std::min(room.under_limit, options.memory_limit > 0 ? options.memory_limit : unlimited);
  const std::size_t card = minus(room.free + room.cached, automatic ? options.reserve : 0);
  const bool limited = limit < minus(card, room.startup);

  Plan plan{.gpu_needed = bytes + (limited ? 0 : room.startup),
            .gpu_available = limited ? limit : card,
            .estimated = !queried};
  plan.why = concat("needs ", plan.estimated ? "about " : "", format_bytes(plan.gpu_needed), " on the GPU");
  if (!limited && room.startup > 0)
    plan.why += concat(" (", format_bytes(room.startup), " to load cuSOLVER)");
  plan.why += concat(", and ", format_bytes(plan.gpu_available),
                     limited ? " is left under the memory limit" : " is free");
  if (!limited && automatic) plan.why += concat(" beyond a reserve of ", format_bytes(options.reserve));

  // An estimate is no ground to refuse what was asked for by name.
  const std::size_t doubt =
      automatic || queried ? 0 : bytes - rounding - peak_bytes(problem, Location::device, 0);
  if (plan.gpu_needed - doubt > plan.gpu_available) {
    plan.reason = Reason::no_room;
  } else if (automatic) {
    plan.reason = Reason::fits;
    plan.where = options.isolate ? Placement::isolated : Placement::gpu;
  } else {
    plan.where = options.placement;
  }
  return plan;
}

}  // namespace

double equivalent_size(const Problem& problem) {
  const auto rows = static_cast<double>(problem.rows), columns = static_cast<double>(problem.columns);
  const double solves = 3 * static_cast<double>(problem.right_sides);
  return std::cbrt(rows * columns * (solves + std::min(rows, columns)));
}

bool suits_gpu(const Problem& problem, bool warm) {
  const Crossover& from = crossovers[static_cast<int>(problem.operation)];
  const double least = !warm                                ? from.cold
                       : problem.location == Location::host ? from.from_host
                                                            : from.on_device;
  return equivalent_size(problem) + 0.5 >= least;
}

std::size_t estimate_workspace(const Problem& problem) {
  using internal::Routine;
  const auto [routine, rows, columns, right_sides] = routine_of(problem);
  std::int64_t elements = 1024 * std::max(rows, columns);
  if (routine == Routine::lu_solve || routine == Routine::qr) elements += rows * columns;
  if (routine == Routine::symmetric_eigen || routine == Routine::svd) elements += 4 * rows * columns;
  const bool widened = routine == Routine::symmetric_eigen && !problem.double_precision;
  if (widened) elements += rows * columns;
  return static_cast<std::size_t>(elements) * (problem.double_precision || widened ? 8 : 4) + 4_MiB;
}

Plan place(const Problem& problem, const SolverOptions& options, Gpu& gpu) {
  if (options.placement == Placement::cpu) return on_cpu(Reason::requested, "the CPU was asked for");
  if (is_empty(problem)) return on_cpu(Reason::small, "the matrix is empty");
  if (options.placement != Placement::automatic) {
    Plan plan = weigh(problem, options, gpu);
    if (plan.reason != Reason::no_room) return plan;
    throw OutOfMemory(concat(to_string(problem.operation), " ", plan.why,
                             "; make room, or use the placement auto, which falls back to the CPU"));
  }
  if (!suits_gpu(problem, gpu.warm())) return on_cpu(Reason::small, "too small to gain from the GPU");
  try {
    return weigh(problem, options, gpu);
  } catch (const Unavailable& missing) {
    return on_cpu(Reason::no_gpu, missing.what());
  } catch (const Error& failure) {
    return on_cpu(Reason::gpu_failed, failure.what());
  }
}

}  // namespace trainer::linalg
