#include <algorithm>

#include <trainer/detail/concat.hpp>
#include <trainer/memory.hpp>

#include "internal/context_state.hpp"
#include "internal/feeder.hpp"
#include "internal/process_memory.hpp"

namespace trainer {
namespace {

using detail::concat;
using Side = MemoryReport::Side;

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / 1_MiB; }

void add(Side& side, std::string_view name, std::size_t bytes) {
  side.lines.push_back({std::string(name), static_cast<std::int64_t>(bytes)});
}

void add_allocator(Side& side, internal::ContextState& state) {
  const std::size_t data = state.feeder().resident_bytes();
  AllocatorStatistics statistics = state.backend().allocator().statistics();
  // To the allocator the arena is one block of activations. What its fullest pass leaves over counts as
  // cache.
  if (state.arena_capacity() > 0) {
    statistics.by_use[static_cast<std::size_t>(Use::activations)] -= state.arena_capacity();
    statistics.by_use[static_cast<std::size_t>(Use::activations)] += state.arena_peak().activations;
    statistics.by_use[static_cast<std::size_t>(Use::workspace)] += state.arena_peak().workspace;
    statistics.in_use -= state.arena_capacity() - state.arena_peak().live();
  }
  for (const Use use :
       {Use::parameters, Use::gradients, Use::optimizer_state, Use::activations, Use::workspace}) {
    add(side, to_string(use), statistics.of(use));
  }
  if (state.backend().location() == Location::device) add(side, "data sets", data);
  add(side, "other tensors", statistics.of(Use::other) - data);
  add(side, "cache", statistics.cached());
}

void add_files(Side& side) {
  std::vector<MemoryReport::Line> large;
  std::size_t small = 0;
  for (const auto& [name, bytes] : internal::resident_files()) {
    if (bytes >= 1_MiB) {
      large.push_back({name, static_cast<std::int64_t>(bytes)});
    } else {
      small += bytes;
    }
  }
  std::sort(large.begin(), large.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  side.lines.insert(side.lines.end(), large.begin(), large.end());
  add(side, "smaller libraries", small);
}

void close_accounts(Side& side) {
  auto rest = static_cast<std::int64_t>(side.total);
  for (const MemoryReport::Line& line : side.lines) rest -= line.bytes;
  side.lines.push_back({"unexplained", rest, false});
}

std::string row(const std::string& label, std::int64_t bytes, bool exact) {
  const std::string figure = detail::decimal(static_cast<double>(bytes) / 1_MiB, 2);
  const std::size_t gap = 60 - std::min<std::size_t>(59, label.size() + figure.size());
  return concat(label, std::string(gap, ' '), figure, exact ? " MiB\n" : " MiB ~\n");
}

std::string table(const Side& side) {
  std::string text = row(side.name, static_cast<std::int64_t>(side.total), true);
  for (const MemoryReport::Line& line : side.lines) text += row("  " + line.name, line.bytes, line.exact);
  return text;
}

}  // namespace

MemoryUsage memory_usage(const Context& context) {
  const std::size_t data = context.state().feeder().resident_bytes();
  const AllocatorStatistics statistics = context.allocator().statistics();
  MemoryUsage usage{.host_resident = internal::resident_memory().total,
                    .reserved = statistics.reserved,
                    .peak_reserved = statistics.peak_reserved,
                    .peak_live = context.state().peak_live(),
                    .driver_allocations = statistics.driver_allocations,
                    .resident_data = data};
  if (const auto accounts = context.state().backend().accounts()) {
    usage.device_used = accounts->used;
    usage.device_others = accounts->others;
    usage.driver_allocations += accounts->staging.driver_allocations;
  }
  return usage;
}

std::vector<std::pair<std::string, double>> internal::memory_figures(const MemoryUsage& now,
                                                                     const MemoryUsage* warm) {
  std::vector<std::pair<std::string, double>> figures{{"host_rss_mib", mebibytes(now.host_resident)}};
  if (warm != nullptr)
    figures.emplace_back("host_growth_mib", mebibytes(now.host_resident) - mebibytes(warm->host_resident));
  figures.emplace_back("reserved_mib", mebibytes(now.reserved));
  figures.emplace_back("peak_reserved_mib", mebibytes(now.peak_reserved));
  figures.emplace_back("peak_live_mib", mebibytes(now.peak_live));
  if (warm != nullptr) {
    figures.emplace_back(
        "driver_allocations_after_warmup",
        static_cast<double>(now.driver_allocations) - static_cast<double>(warm->driver_allocations));
  }
  if (now.device_used) {
    figures.emplace_back("resident_data_mib", mebibytes(now.resident_data));
    figures.emplace_back("device_used_mib", mebibytes(*now.device_used));
    if (warm != nullptr)
      figures.emplace_back("device_growth_mib",
                           mebibytes(*now.device_used) - mebibytes(warm->device_used.value_or(0)));
  }
  if (now.device_others) figures.emplace_back("device_others_mib", mebibytes(*now.device_others));
  return figures;
}

std::vector<std::pair<std::string, double>> memory_figures(const MemoryUsage& now, const MemoryUsage& warm) {
  return internal::memory_figures(now, &warm);
}

MemoryReport memory_report(const Context& context) {
  internal::ContextState& state = context.state();
  MemoryReport report{.host = {.name = "host, resident in this process"}};
  if (const auto accounts = state.backend().accounts()) {
    Side& device = report.device.emplace(
        Side{context.device() + (accounts->others ? ", used by this process" : ", used by all processes"),
             accounts->used});
    for (const auto& [name, cost] : accounts->holders) {
      if (cost.host != 0) report.host.lines.push_back({name, cost.host, false});
      if (cost.device != 0) device.lines.push_back({name, cost.device, false});
    }
    add_allocator(device, state);
    close_accounts(device);
    add(report.host, "pinned staging", accounts->staging.reserved);
  } else {
    add_allocator(report.host, state);
  }
  add(report.host, "host tensors", internal::host_tensor_bytes());
  add_files(report.host);
  report.host.total = internal::resident_memory().total;
  close_accounts(report.host);
  return report;
}

std::string to_string(const MemoryReport& report) {
  std::string text = table(report.host);
  if (report.device) text += '\n' + table(*report.device);
  text +=
      "\n~ is a difference between readings, which other threads and processes can disturb; the rest is "
      "exact.\n"
      "Unexplained on the host: the program's own data, stacks and other contexts.\n";
  if (report.device) {
    text +=
        "Unexplained on the device: the program's own allocations and other contexts. Where the total is "
        "that of\nall processes, so are the differences.\n";
  }
  return text;
}

}  // namespace trainer
