#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <trainer/context.hpp>

#include "internal/conversion.hpp"
#include "internal/device_accounts.hpp"
#include "internal/kernels.hpp"
#include "internal/recurrent_engine.hpp"
#include "internal/reducer.hpp"

namespace trainer::internal {

struct GatherJob;

/// The time between two points in a device's queue of work.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  virtual void start() = 0;
  virtual void stop() = 0;
  /// Waits until the device has passed the second.
  virtual double seconds() = 0;
};

/// Captured work. It may be destroyed while a launch is still running.
class Graph {
 public:
  virtual ~Graph() = default;
  /// On the context's stream, or within with_stream() on the caller's.
  virtual void launch() = 0;
};

/// One device, as one context uses it. The defaults suit a device that computes at once, in host memory.
class Backend {
 public:
  virtual ~Backend() = default;

  /// "cpu" or "cuda:N".
  virtual std::string device() const = 0;
  virtual std::string description() const = 0;
  virtual Location location() const = 0;
  virtual Stream stream() const { return nullptr; }
  virtual CachingAllocator& allocator() = 0;
  /// What a step may take: the allocator's room, less what libraries and graphs will still need.
  virtual std::size_t available() { return allocator().available(); }

  /// Runs `work` with the thread set up for this device (the current GPU, the floating-point mode),
  /// and puts back what it found. Kernels and engines are called only from within.
  virtual void with_device(const std::function<void()>& work) = 0;
  /// The same, with all that `work` queues going to a caller's stream, which may be under capture.
  virtual void with_stream(Stream /*stream*/, const std::function<void()>& work) { with_device(work); }
  /// Whether the stream that work now goes to is being captured.
  virtual bool is_capturing() const { return false; }
  /// Tells apart the allocations that have held an address in turn. 0 if the device doesn't know it.
  virtual std::uint64_t allocation_at(const void* /*address*/) const { return 0; }
  /// Runs the conversions as a kernel would, and in any order.
  virtual void convert(Arena& arena, std::span<const Conversion> conversions) = 0;

  /// Copies `rows` runs of `bytes` each, between any two places, in stream order. Host memory must stay
  /// untouched until synchronize().
  virtual void copy(void* to, std::size_t to_stride, const void* from, std::size_t from_stride,
                    std::size_t bytes, std::size_t rows) = 0;
  void copy(void* to, const void* from, std::size_t bytes) { copy(to, bytes, from, bytes, bytes, 1); }
  virtual void zero(void* to, std::size_t bytes) = 0;
  /// Has `fill` write `bytes` of host memory, and queues their move to `to` without waiting for it.
  virtual void upload(void* to, std::size_t /*bytes*/, const std::function<void(std::byte*)>& fill) {
    fill(static_cast<std::byte*>(to));
  }
  /// Uploads to `inbox`, and queues gathers from it and from tables in a GPU's memory. Only gathers may use
  /// the inbox, so that the upload needn't wait for other work unless the inbox `is_new`. On the CPU, tables
  /// are read where they are.
  virtual void gather(std::span<const GatherJob> /*jobs*/, void* /*inbox*/, bool /*is_new*/,
                      std::size_t /*bytes*/, const std::function<void(std::byte*)>& /*fill*/) {}
  virtual std::unique_ptr<Stopwatch> make_stopwatch() = 0;
  virtual void synchronize() {}
  /// Gives back all that the backend and its allocators hold in reserve.
  virtual void trim() { allocator().trim(); }

  /// For the memory report; none on the CPU.
  virtual std::optional<DeviceAccounts> accounts() { return std::nullopt; }
  /// Runs work that is new to the device, and for which it may load kernels, and keeps account of what those
  /// take.
  virtual void load_kernels(const std::function<void()>& work) { work(); }

  /// Records what `work` queues without running it; null if that can't be done now.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) { return nullptr; }

  /// The precision for a model with these recurrent layers: the context's, or the rule's if that is
  /// automatic. Throws Unavailable if the device can't compute in it.
  virtual Precision choose_precision(std::span<const RecurrentShape> layers) const = 0;
  /// The rule's other half: training batches of more sequences than this run such a model's recurrent layers
  /// in bf16.
  virtual int max_narrow_batch(std::span<const RecurrentShape> /*layers*/) const { return max_grid_rows; }
  /// The context's engine, or the rule's. Throws Unavailable, with the reason, if it can't run the shape.
  virtual std::unique_ptr<RecurrentEngine> make_engine(const RecurrentShape& shape, Precision precision) = 0;
  /// Queues it on the stream.
  virtual void run(Arena& arena, const op::Any& operation) = 0;
  /// Collective. The group must outlive the result.
  virtual std::unique_ptr<GradientReducer> make_reducer(const Group& group) = 0;
};

/// How many threads a context may run at once, the caller's included.
int thread_count(const ContextOptions& options);

// The core knows no backend, so backend/ defines these two.

/// The device that the options name. Throws Unavailable with what is missing.
std::unique_ptr<Backend> make_backend(const ContextOptions& options, const LogSink& log);
/// Collective. Throws Unavailable with what is missing.
std::unique_ptr<Communicator> make_communicator(const GroupOptions& options);

}  // namespace trainer::internal
