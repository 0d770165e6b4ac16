#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include <trainer/context.hpp>
#include <trainer/memory.hpp>

#include "internal/backend.hpp"
#include "internal/graph_cache.hpp"
#include "internal/step_arena.hpp"

namespace trainer::internal {

class Feeder;

/// What a Context and everything made from it share.
class ContextState : public std::enable_shared_from_this<ContextState> {
 public:
  explicit ContextState(const ContextOptions& options);
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;
  ~ContextState();

  const ContextOptions& options() const { return options_; }
  const std::string& device() const { return device_; }
  const std::string& description() const { return description_; }
  Backend& backend() const { return *backend_; }
  GraphCache& graphs() { return graphs_; }
  Feeder& feeder() const { return *feeder_; }
  void log(LogLevel level, std::string_view message) const { log_(level, message); }

  /// A block that keeps the context alive. Data sets give way to it, and then an idle arena.
  std::shared_ptr<void> allocate(std::size_t bytes, Use use);

  /// The most that the arena could hold, if data sets gave way.
  std::size_t room_for_arena() const;
  /// Makes the arena large enough for a planned pass. Growing moves it, which drops all graphs.
  void reserve_arena(const ArenaUsage& planned);
  /// Runs `pass` on an empty arena, with the device current.
  void with_arena(const ArenaPlan& plan, const std::function<void(Arena&)>& pass);
  /// Drops the arena, the graphs and the data sets, and trims the backend.
  void trim();

  std::size_t arena_capacity() const { return arena_capacity_; }
  /// That of the pass with the most bytes live, among those reserved for since the arena was last dropped.
  const ArenaUsage& arena_peak() const { return arena_peak_; }
  /// The most bytes that tensors and temporaries have asked for at once.
  std::size_t peak_live() const;

 private:
  void refuse_inside_pass() const;
  void* take(std::size_t bytes, Use use);
  void drop_data_sets();
  void drop_arena();
  std::size_t live_beside_arena() const;

  ContextOptions options_;
  LogSink log_;
  std::unique_ptr<Backend> backend_;
  std::string device_;
  std::string description_;
  std::unique_ptr<Feeder> feeder_;
  GraphCache graphs_;
  void* arena_ = nullptr;
  std::size_t arena_capacity_ = 0;
  ArenaUsage arena_peak_;
  std::size_t peak_live_ = 0;
  bool inside_pass_ = false;
};

/// A spdlog logger of its own, in no global registry, that passes messages from `level` up to `sink`.
LogSink make_logger(LogSink sink, LogLevel level);

/// What the process's tensors on the host hold, outside of any context.
std::size_t host_tensor_bytes();

/// Without `warm`, only the figures of that moment.
std::vector<std::pair<std::string, double>> memory_figures(const MemoryUsage& now, const MemoryUsage* warm);

}  // namespace trainer::internal
