#include "costs.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include <trainer/cuda_driver.hpp>

#include "internal/process_memory.hpp"
#include "nvml.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::cuda_require;
using Holders = std::vector<DeviceAccounts::Holder>;

struct Book {
  Holders holders;
  bool started = false;  // whether charge_context has seen it
  std::size_t card_used = 0;
  std::optional<std::size_t> own;  // as it was when the card last had that much in use
};

struct Ledger {
  std::mutex mutex;
  std::map<std::uint64_t, Book> by_context;  // 0 has what was charged with no context current
};

// Never destroyed: threads and globals may outlive this module's statics.
Ledger& ledger() {
  static auto* const only = new Ledger;
  return *only;
}

thread_local Cost charged_by_this_thread;

void add(Holders& holders, std::string_view name, const Cost& cost) {
  const auto found = std::ranges::find(holders, name, &DeviceAccounts::Holder::name);
  Cost& account = found != holders.end()
                      ? found->cost
                      : holders.emplace_back(DeviceAccounts::Holder{std::string(name)}).cost;
  account = account + cost;
}

int current_device() {
  int ordinal = 0;
  cuda_require(cudaGetDevice(&ordinal), "cudaGetDevice");
  return ordinal;
}

/// NVML takes up to a millisecond, so it is asked only when the whole card's figure has moved.
DeviceAccounts read_device(std::uint64_t context) {
  std::size_t free = 0, total = 0;
  detail::cuda_granted(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  const std::size_t card_used = total - free;
  const std::lock_guard lock(ledger().mutex);
  Book& book = ledger().by_context[context];
  if (book.card_used != card_used) book.own = nvml::used_by_this_process(current_device());
  book.card_used = card_used;
  if (!book.own) return {.used = card_used};
  return {.used = *book.own, .others = card_used - std::min(card_used, *book.own)};
}

/// The driver keeps a stack for every thread that the device can run at once, and enlarges them all for a
/// kernel that needs more.
std::int64_t local_memory() {
  std::size_t stack = 0;
  int multiprocessors = 0, threads = 0;
  cuda_require(cudaDeviceGetLimit(&stack, cudaLimitStackSize), "cudaDeviceGetLimit");
  cuda_require(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, current_device()),
               "cudaDeviceGetAttribute");
  cuda_require(cudaDeviceGetAttribute(&threads, cudaDevAttrMaxThreadsPerMultiProcessor, current_device()),
               "cudaDeviceGetAttribute");
  return static_cast<std::int64_t>(stack) * multiprocessors * threads;
}

/// What is in use and has no line of its own yet. Asking the device without a context would start one.
Cost uncharged(std::uint64_t context, const CachingAllocator* allocator) {
  Cost used{.host = static_cast<std::int64_t>(resident_memory().anonymous())};
  if (context != 0) used.device = static_cast<std::int64_t>(read_device(context).used) - local_memory();
  if (allocator != nullptr) used.device -= static_cast<std::int64_t>(allocator->statistics().reserved);
  return used - charged_by_this_thread;
}

void enter(std::uint64_t context, std::string_view holder, const Cost& cost) {
  const std::lock_guard lock(ledger().mutex);
  add(ledger().by_context[context].holders, holder, cost);
  charged_by_this_thread = charged_by_this_thread + cost;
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

void charge(std::string_view holder, const std::function<void()>& work, const CachingAllocator* allocator) {
  const std::uint64_t context = current_context_id();
  const Cost before = uncharged(context, allocator);
  work();
  try {
    enter(context, holder, uncharged(context, allocator) - before);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The work is done, so it must not seem to have failed. Its cost stays unexplained.
  }
}

void charge_host(std::string_view holder, const std::function<void()>& work) {
  const Cost before = uncharged(0, nullptr);
  work();
  enter(0, holder, {.host = (uncharged(0, nullptr) - before).host});
}

void charge_context(std::string_view holder, const std::function<void()>& start) {
  const Cost before = uncharged(0, nullptr);
  start();
  const std::uint64_t context = current_context_id();
  std::unique_lock lock(ledger().mutex);
  Book& known = ledger().by_context[context];
  if (std::exchange(known.started, true)) return;
  std::int64_t earlier = 0;  // a library may have been loaded into the host's context before
  for (const auto& each : known.holders) earlier += each.cost.device;
  lock.unlock();
  const Cost now = uncharged(context, nullptr);
  enter(context, holder, {(now - before).host, now.device + charged_by_this_thread.device - earlier});
}

DeviceAccounts read_accounts() {
  const std::uint64_t context = current_context_id();
  DeviceAccounts accounts = read_device(context);
  const Cost local{.device = local_memory()};
  const std::lock_guard lock(ledger().mutex);
  accounts.holders = ledger().by_context[0].holders;
  for (const auto& [name, cost] : ledger().by_context[context].holders) add(accounts.holders, name, cost);
  add(accounts.holders, "local memory", local);
  return accounts;
}

}  // namespace trainer::internal::cuda
