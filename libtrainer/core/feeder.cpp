#include "internal/feeder.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cfenv>
#include <cstring>
#include <exception>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "internal/scope_exit.hpp"

namespace trainer::internal {
namespace {

using detail::concat;
using detail::format_bytes;

constexpr std::size_t copied_row_bytes = 256;
// More threads than this only compete for the memory bus.
constexpr int max_threads = 16;
// Tables go up in pieces that need little pinned memory, and still keep the bus busy.
constexpr std::size_t upload_piece = 768_KiB;

/// The CPU backend's own threads have the processors, and next to its arithmetic a gather costs little.
int gathering_threads(const Backend& backend, const ContextOptions& options) {
  return backend.location() == Location::host ? 1 : std::min(thread_count(options), max_threads);
}

/// Copies the start of the inbox to the block, as a table of rows of 256 bytes.
GatherJob plain_copy(const void* inbox, void* block, std::size_t bytes) {
  constexpr int width = copied_row_bytes / 4;
  const auto rows = static_cast<int>(bytes / copied_row_bytes);
  return {.table = static_cast<const std::uint32_t*>(inbox),
          .table_width = width,
          .steps = 1,
          .batch = rows,
          .features = width,
          .width = width,
          .count = rows,
          .to = static_cast<std::uint32_t*>(block),
          .sequence_stride = width};
}

}  // namespace

void share_out(ThreadPool& threads, std::int64_t count, double bytes,
               const std::function<void(std::int64_t, std::int64_t)>& work) {
  constexpr double flops_per_byte = 8;
  const int workers = threads.threads_for(flops_per_byte * bytes);
  const auto pieces = static_cast<int>(std::min<std::int64_t>(count, workers == 1 ? 1 : 4 * workers));
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  threads.for_each(pieces, workers, [&](int piece, int /*worker*/) {
    std::fenv_t callers_mode{};
    std::fegetenv(&callers_mode);
    std::fesetenv(FE_DFL_ENV);
    const ScopeExit restore([&] { std::fesetenv(&callers_mode); });
    try {
      if (!failed) work(count * piece / pieces, count * (piece + 1) / pieces);
    } catch (...) {
      if (workers == 1) throw;
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

Feeder::Feeder(Backend& backend, const ContextOptions& options, LogSink log)
    : backend_(backend),
      log_(std::move(log)),
      keeps_tables_(options.resident_data && backend.location() == Location::device),
      threads_(gathering_threads(backend, options)) {}

void Feeder::feed(void* block, std::size_t bytes, std::size_t plain_bytes,
                  const std::function<void(std::byte*)>& write_plain, std::span<const DeferredPart> parts) {
  if (!make_resident(parts) || !gather_on_device(block, plain_bytes, write_plain, parts)) {
    backend_.upload(block, bytes, [&](std::byte* staging) {
      write_plain(staging);
      gather_on_host(parts, staging, threads_);
    });
  }
  if (timing_ != Timing::waiting) return;
  wait_->stop();
  work_->start();
  timing_ = Timing::working;
}

Feeder::Copy* Feeder::find(const RowTable& table) {
  const auto found =
      std::ranges::find(copies_, table.state(), [](const Copy& copy) { return copy.table.lock(); });
  return found != copies_.end() ? &*found : nullptr;
}

bool Feeder::make_resident(std::span<const DeferredPart> parts) {
  if (!keeps_tables_ || parts.empty()) return false;
  std::vector<std::shared_ptr<const RowTableState>> missing;
  std::size_t bytes = 0;
  for (const DeferredPart& part : parts) {
    for (const Gather::Source& source : Deferred::of(*part.tensor).gather.sources) {
      const auto& table = source.table.state();
      const Copy* copy = find(source.table);
      if (table->reuse == RowTable::Reuse::once || (copy != nullptr && copy->memory == nullptr)) return false;
      if (copy != nullptr || std::ranges::count(missing, table) > 0) continue;
      missing.push_back(table);
      bytes += table->bytes();
    }
  }
  if (missing.empty()) return true;

  // Libraries and the host program allocate without asking the tables to give way, so they are left a share.
  resident_bytes();
  bool fits = bytes <= backend_.available() / 4 * 3;
  for (const auto& table : missing) {
    Copy& copy = copies_.emplace_back(Copy{table});
    copy.memory = fits ? allocate_if_possible(table->bytes()) : nullptr;
    fits = copy.memory != nullptr;
    if (!fits) continue;
    copy.bytes = table->bytes();
    try {
      upload(*table, copy.memory);
    } catch (...) {
      backend_.allocator().deallocate(copy.memory);
      copies_.pop_back();
      throw;
    }
  }
  log_(fits ? LogLevel::debug : LogLevel::info,
       concat(format_bytes(bytes), " of data ", fits ? "stay on " : "don't fit beside the model on ",
              backend_.device(), fits ? "" : "; batches are gathered on the host"));
  return fits;
}

void Feeder::upload(const RowTableState& table, void* memory) {
  const std::size_t row_bytes = 4 * static_cast<std::size_t>(table.width);
  const auto piece = static_cast<std::int64_t>(std::max<std::size_t>(upload_piece / row_bytes, 1));
  for (std::int64_t done = 0; done < table.rows; done += piece) {
    const std::int64_t rows = std::min(piece, table.rows - done);
    const std::size_t bytes = rows * row_bytes;
    backend_.upload(static_cast<std::byte*>(memory) + done * row_bytes, bytes, [&](std::byte* staging) {
      constexpr double slowness = 4;  // the rows are in no cache
      share_out(threads_, rows, slowness * static_cast<double>(bytes),
                [&](std::int64_t first, std::int64_t end) {
                  table.read(done + first, end - first, staging + first * row_bytes);
                });
    });
  }
}

bool Feeder::gather_on_device(void* block, std::size_t plain_bytes,
                              const std::function<void(std::byte*)>& write_plain,
                              std::span<const DeferredPart> parts) {
  struct Array {
    std::span<const std::byte> bytes;
    std::size_t offset;
  };
  std::vector<Array> arrays;
  std::vector<GatherJob> jobs;
  std::size_t bytes = 0;
  const auto place = [&](std::span<const std::byte> array) -> const void* {
    auto found = std::ranges::find_if(arrays, [&](const Array& other) {
      return other.bytes.data() == array.data() && other.bytes.size() == array.size();
    });
    if (found == arrays.end()) {
      found = arrays.insert(found, {array, bytes});
      bytes += (array.size() + 15) / 16 * 16;
    }
    return bytes <= inbox_bytes_ ? static_cast<std::byte*>(inbox_) + found->offset : nullptr;
  };
  const auto list_jobs = [&] {
    arrays.clear();
    bytes = plain_bytes;
    jobs = {plain_copy(inbox_, block, plain_bytes)};
    for (const DeferredPart& part : parts) {
      const std::vector<Gather::Source>& sources = Deferred::of(*part.tensor).gather.sources;
      for (std::size_t i = 0; i < sources.size(); ++i) {
        std::ranges::copy(gather_jobs(part, i, block, find(sources[i].table)->memory, place),
                          std::back_inserter(jobs));
      }
    }
  };

  list_jobs();
  if (bytes > inbox_bytes_) {
    backend_.allocator().deallocate(std::exchange(inbox_, nullptr));
    inbox_bytes_ = 0;
    const std::size_t capacity = std::max(64_KiB, std::bit_ceil(bytes));
    inbox_ = allocate_if_possible(capacity);
    if (inbox_ == nullptr) {
      give_way();
      return false;
    }
    inbox_bytes_ = capacity;
    inbox_is_new_ = true;
    list_jobs();
  }
  backend_.gather(jobs, inbox_, inbox_is_new_, bytes, [&](std::byte* staging) {
    write_plain(staging);
    for (const auto& [array, offset] : arrays) std::memcpy(staging + offset, array.data(), array.size());
  });
  inbox_is_new_ = false;
  return true;
}

void* Feeder::allocate_if_possible(std::size_t bytes) {
  try {
    return backend_.allocator().allocate(std::max<std::size_t>(bytes, 1), backend_.stream(), Use::other);
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

std::size_t Feeder::resident_bytes() {
  std::size_t bytes = 0;
  std::erase_if(copies_, [&](const Copy& copy) {
    const bool died = copy.table.expired();
    if (died) backend_.allocator().deallocate(copy.memory);
    bytes += died ? 0 : copy.bytes;
    return died;
  });
  if (copies_.empty()) give_way();
  return bytes + inbox_bytes_;
}

bool Feeder::give_way() noexcept {
  bool held = inbox_ != nullptr;
  for (Copy& copy : copies_) {
    held = held || copy.memory != nullptr;
    backend_.allocator().deallocate(std::exchange(copy.memory, nullptr));
    copy.bytes = 0;
  }
  backend_.allocator().deallocate(std::exchange(inbox_, nullptr));
  inbox_bytes_ = 0;
  return held;
}

void Feeder::try_again() {
  std::erase_if(copies_, [](const Copy& copy) { return copy.memory == nullptr; });
}

void Feeder::time_next_batch() {
  collect_times();
  for (std::unique_ptr<Stopwatch>* stopwatch : {&wait_, &work_}) {
    if (!*stopwatch) *stopwatch = backend_.make_stopwatch();
  }
  wait_->start();
  timing_ = Timing::waiting;
}

void Feeder::end_timing() {
  if (timing_ == Timing::working) work_->stop();
  timing_ = timing_ == Timing::working ? Timing::stopped : Timing::idle;
}

void Feeder::collect_times() {
  if (std::exchange(timing_, Timing::idle) != Timing::stopped) return;
  waited_ += wait_->seconds();
  worked_ += work_->seconds();
}

double Feeder::take_wait_share() {
  collect_times();
  const double waited = std::exchange(waited_, 0), worked = std::exchange(worked_, 0);
  return waited > 0 ? waited / (waited + worked) : 0;
}

}  // namespace trainer::internal
