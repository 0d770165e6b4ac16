#include "costs.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include <trainer/cuda_driver.hpp>

#include "internal/process_memory.hpp"

namespace trainer::internal::cuda {
namespace {

constexpr std::string_view context_holder = "CUDA context";

struct Ledger {
  std::mutex mutex;
  std::map<std::uint64_t, std::vector<DeviceAccounts::Holder>> by_context;
};

// Never destroyed: threads and globals may outlive this module's statics.
Ledger& ledger() {
  static auto* const only = new Ledger;
  return *only;
}

std::int64_t host_in_use() { return static_cast<std::int64_t>(resident_memory().anonymous()); }

// Asking without a context would start one.
Cost in_use(std::uint64_t context) {
  std::size_t free = 0, total = 0;
  if (context != 0) detail::cuda_granted(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return {host_in_use(), static_cast<std::int64_t>(total - free)};
}

void add(std::uint64_t context, std::string_view holder, const Cost& cost, bool only_first) {
  const std::lock_guard lock(ledger().mutex);
  auto& holders = ledger().by_context[context];
  const auto found =
      std::find_if(holders.begin(), holders.end(), [&](const auto& each) { return each.name == holder; });
  if (found == holders.end()) {
    holders.push_back({std::string(holder), cost});
  } else if (!only_first) {
    found->cost = found->cost + cost;
  }
}

}  // namespace

std::uint64_t current_context_id() {
  try {
    static auto* const get_id = detail::cuda_entry_point<decltype(cuCtxGetId)>("cuCtxGetId");
    unsigned long long id = 0;
    return get_id(nullptr, &id) == CUDA_SUCCESS ? id + 1 : 0;
  } catch (const Unavailable&) {
    return 0;  // no driver
  }
}

void charge(std::string_view holder, const std::function<void()>& work) {
  const std::uint64_t context = current_context_id();
  const Cost before = in_use(context);
  work();
  add(context, holder, in_use(context) - before, false);
}

void charge_context(const std::function<void()>& start) {
  const Cost before{.host = host_in_use()};
  start();
  const std::uint64_t context = current_context_id();
  add(context, context_holder, in_use(context) - before, true);
}

std::vector<DeviceAccounts::Holder> charges() {
  const std::uint64_t context = current_context_id();
  const std::lock_guard lock(ledger().mutex);
  return ledger().by_context[context];
}

}  // namespace trainer::internal::cuda
