#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <trainer/allocator.hpp>
#include <trainer/group.hpp>
#include <trainer/precision.hpp>
#include <trainer/tensor.hpp>

namespace trainer {

namespace internal {
class ContextState;
}

enum class LogLevel { debug, info, warning };

/// The library's version, such as "0.2.0".
TRAINER_API std::string_view version();

using LogSink = std::function<void(LogLevel, std::string_view)>;

struct ContextOptions {
  /// "auto", "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one is usable, and logs why if not.
  std::string device = "auto";
  Engine engine = Engine::automatic;
  Precision precision = Precision::automatic;
  /// Caps the allocator of the compute device; 0 for no limit. CUDA's context and libraries come on top.
  std::size_t memory_limit = 0;
  /// CPU threads, the caller's included; 0 for as many as affinity and container limits allow.
  int threads = 0;
  /// The caller's cudaStream_t (null is the default stream); without it the context makes its own.
  std::optional<Stream> stream{};
  /// The caller's allocator for the compute device.
  std::shared_ptr<Upstream> upstream{};
  /// False gives each block and temporary an allocation of its own and captures no graphs, for sanitizers.
  bool caching = true;
  /// Receives messages from `log_level` up. Without it the library is silent.
  LogSink log{};
  LogLevel log_level = LogLevel::info;
  /// The processes that train together, each on a context of its own.
  std::optional<Group> group{};
  /// Whether a data set that fits is kept on a GPU. It counts toward `memory_limit`, and gives way to all
  /// else.
  bool resident_data = true;
  /// False launches every step's kernels one by one, and keeps the cache. That is for a host whose other
  /// threads call cudaDeviceSynchronize, which CUDA refuses during the few milliseconds in which a graph is
  /// captured.
  bool graphs = true;
  /// Every recurrent layer trains as with RecurrentOptions::recompute: less memory, for more time.
  bool recompute = false;
};

/// A device with its stream, allocator, logger and CPU threads. Copies refer to the same context, and
/// models and tensors keep it alive. A context and all made from it serve one thread at a time.
class TRAINER_API Context {
 public:
  explicit Context(const ContextOptions& options = {});

  const ContextOptions& options() const;
  /// "cpu" or "cuda:N".
  const std::string& device() const;
  /// The device for people: "NVIDIA H100 80GB HBM3", "2 threads, AVX2".
  const std::string& description() const;
  /// Where this context's tensors lie: Location::host on the CPU.
  Location location() const;
  Stream stream() const;
  CachingAllocator& allocator() const;

  /// Zeros in the context's memory.
  Tensor tensor(const Shape& shape, DType dtype = DType::float32, Use use = Use::other) const;
  /// Copies between tensors of one size and type, after all queued work. Host memory on either side is
  /// free for other use on return; a copy within the device is only queued.
  void copy(const Tensor& from, const Tensor& to) const;
  /// A new copy in the context's memory, or on the host.
  Tensor upload(const Tensor& tensor) const;
  Tensor download(const Tensor& tensor) const;

  /// Waits for the work queued on the context's stream.
  void synchronize() const;
  /// Gives graphs, temporaries, data sets and cached blocks back to the driver. The next step takes what it
  /// needs.
  void trim() const;
  void log(LogLevel level, std::string_view message) const;

  internal::ContextState& state() const { return *state_; }

 private:
  std::shared_ptr<internal::ContextState> state_;
};

}  // namespace trainer
