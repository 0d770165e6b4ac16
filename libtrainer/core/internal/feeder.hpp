#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "internal/backend.hpp"
#include "internal/deferred.hpp"
#include "internal/thread_pool.hpp"

namespace trainer::internal {

/// Calls work(first, end) on pieces of [0, count), on as many threads as pays for moving `bytes`. All compute
/// in IEEE's default mode, as a GPU does. The first exception is passed on once all have ended.
void share_out(ThreadPool& threads, std::int64_t count, double bytes,
               const std::function<void(std::int64_t, std::int64_t)>& work);

/// Brings a context's batches to where its passes read them, and keeps copies of their tables on the device
/// for as long as the tables live and nothing else needs the room.
class Feeder {
 public:
  Feeder(Backend& backend, const ContextOptions& options, LogSink log);
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;
  ~Feeder() { give_way(); }

  /// Queues the filling of a block of `bytes`, with the device current. `write_plain` gives its first
  /// `plain_bytes`, a multiple of 256, and the parts lie behind them. Host memory is free on return.
  void feed(void* block, std::size_t bytes, std::size_t plain_bytes,
            const std::function<void(std::byte*)>& write_plain, std::span<const DeferredPart> parts);
  ThreadPool& threads() { return threads_; }

  /// What it holds on the device, once the copies of tables that have died are freed.
  std::size_t resident_bytes();
  /// Frees all of that, and says whether there was any. The tables are not copied again until try_again().
  bool give_way() noexcept;
  void try_again();

  /// Measures how long the device has nothing to do until the next batch lies in its block, and then how long
  /// it works until end_timing().
  void time_next_batch();
  void end_timing();
  /// The first of those times as a share of both, over the batches timed since the last call; 0 for none.
  double take_wait_share();

 private:
  struct Copy {
    std::weak_ptr<const RowTableState> table;
    void* memory = nullptr;  ///< Null if there was no room.
    std::size_t bytes = 0;
  };
  enum class Timing { idle, waiting, working, stopped };

  Copy* find(const RowTable& table);
  bool make_resident(std::span<const DeferredPart> parts);
  void upload(const RowTableState& table, void* memory);
  bool gather_on_device(void* block, std::size_t plain_bytes,
                        const std::function<void(std::byte*)>& write_plain,
                        std::span<const DeferredPart> parts);
  void* allocate_if_possible(std::size_t bytes);
  void collect_times();

  Backend& backend_;
  LogSink log_;
  bool keeps_tables_;
  ThreadPool threads_;
  std::vector<Copy> copies_;
  void* inbox_ = nullptr;  // on the device: a batch's plain bytes and the arrays that its gathers read
  std::size_t inbox_bytes_ = 0;
  bool inbox_is_new_ = false;

  std::unique_ptr<Stopwatch> wait_, work_;
  Timing timing_ = Timing::idle;
  double waited_ = 0, worked_ = 0;
};

}  // namespace trainer::internal
