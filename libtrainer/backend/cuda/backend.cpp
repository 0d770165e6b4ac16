#include "backend.hpp"

#include <algorithm>
#include <utility>

#include <trainer/cuda_driver.hpp>

#include "costs.hpp"
#include "engine_choice.hpp"
#include "handles.hpp"
#include "kernels/gather.hpp"
#include "reducer.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::concat;

// Kernels load on their first launch and graphs take memory of their own, both outside the allocator.
constexpr std::size_t kept_for_libraries = 192_MiB;
constexpr std::string_view loaded_kernels = "kernels loaded at first launch";

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraph_t graph, const Device& device) : device_(device) {
    cudaGraphExec_t executable = nullptr;
    TRAINER_CUDA(cudaGraphInstantiateWithFlags(&executable, graph, cudaGraphInstantiateFlagUseNodePriority));
    executable_.reset(executable);
    TRAINER_CUDA(cudaGraphUpload(executable, device_.stream));  // or the first launch would take more memory
  }
  ~CudaGraph() override {
    teardown_.begin(device_.ordinal);
    try {
      charge("graphs", [this] { executable_.reset(); });
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // The graph goes all the same, without its accounts.
    }
  }
  void launch() override { TRAINER_CUDA(cudaGraphLaunch(executable_.get(), device_.stream)); }

 private:
  Teardown teardown_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  const Device& device_;
};

class CudaStopwatch final : public Stopwatch {
 public:
  explicit CudaStopwatch(const Device& device) : device_(device) {
    const DeviceGuard guard(device_.ordinal);
    for (OwnedEvent* owner : {&start_, &stop_}) {
      cudaEvent_t event = nullptr;
      TRAINER_CUDA(cudaEventCreate(&event));
      owner->reset(event);
    }
  }
  ~CudaStopwatch() override { teardown_.begin(device_.ordinal); }
  void start() override { record(start_); }
  void stop() override { record(stop_); }
  double seconds() override {
    const DeviceGuard guard(device_.ordinal);
    float milliseconds = 0;
    TRAINER_CUDA(cudaEventSynchronize(stop_.get()));
    TRAINER_CUDA(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return milliseconds / 1e3;
  }

 private:
  void record(const OwnedEvent& event) const {
    const DeviceGuard guard(device_.ordinal);
    TRAINER_CUDA(cudaEventRecord(event.get(), device_.home));
  }

  Teardown teardown_;
  const Device& device_;
  OwnedEvent start_, stop_;
};

}  // namespace

CudaBackend::CudaBackend(const ContextOptions& options, int ordinal, LogSink log)
    : engine_(options.engine),
      precision_(options.precision),
      has_upstream_(options.upstream != nullptr),
      card_(describe_card(ordinal, static_cast<cudaStream_t>(options.stream.value_or(nullptr)))),
      own_stream_(options.stream ? nullptr : card_.make_stream(true)),
      allocator_(make_cuda_driver(ordinal), {options.memory_limit, options.caching, options.upstream}),
      pinned_(make_cuda_driver(ordinal, CudaMemory::pinned)),
      gemms_(ordinal),
      device_{card_},
      uploader_(device_, pinned_) {
  device_.home = device_.stream =
      options.stream ? static_cast<cudaStream_t>(*options.stream) : own_stream_.get();
  device_.side = side_stream_.get();
  for (std::size_t i = 0; i < lane_streams_.size(); ++i) {
    lane_streams_[i] = card_.make_stream(true);
    device_.lanes[i] = lane_streams_[i].get();
  }
  device_.marker = marker_.get();
  device_.allocator = &allocator_;
  device_.gemms = &gemms_;
  device_.log = std::move(log);
  if (!kernels_cover_current_device()) {
    throw Unavailable(concat("this build has no kernels for the ", device_.name, " (compute capability ",
                             device_.capability / 10, ".", device_.capability % 10,
                             "); add it to TRAINER_CUDA_ARCHITECTURES if it is Turing or later"));
  }
}

CudaBackend::~CudaBackend() {
  teardown_.begin(device_.ordinal);
  // A retired handle may serve another stream at once. A failure here is the device's, and has no remedy.
  if (cudaStreamSynchronize(device_.home) != cudaSuccess) static_cast<void>(cudaGetLastError());
  // The fences let the allocators wait for this stream and not for the whole device.
  uploader_.release();
  allocator_.fence(device_.home);
  pinned_.fence(device_.home);
  retire_handles(device_.ordinal, device_.home);
}

std::string CudaBackend::device() const { return concat("cuda:", device_.ordinal); }

std::size_t CudaBackend::available() {
  if (has_upstream_) return allocator_.available();
  const DeviceGuard guard(device_.ordinal);
  std::size_t free = 0;
  std::size_t total = 0;
  TRAINER_CUDA(cudaMemGetInfo(&free, &total));
  const std::size_t on_card = free + allocator_.statistics().cached();
  return std::min(allocator_.available(), on_card - std::min(on_card, kept_for_libraries));
}

void CudaBackend::with_device(const std::function<void()>& work) {
  const DeviceGuard guard(device_.ordinal);
  card_.enter_partition();
  work();
}

void CudaBackend::copy(void* to, std::size_t to_stride, const void* from, std::size_t from_stride,
                       std::size_t bytes, std::size_t rows) {
  const DeviceGuard guard(device_.ordinal);
  if (rows == 1 || (to_stride == bytes && from_stride == bytes)) {
    TRAINER_CUDA(cudaMemcpyAsync(to, from, bytes * rows, cudaMemcpyDefault, device_.stream));
  } else {
    TRAINER_CUDA(
        cudaMemcpy2DAsync(to, to_stride, from, from_stride, bytes, rows, cudaMemcpyDefault, device_.stream));
  }
}

void CudaBackend::zero(void* to, std::size_t bytes) {
  const DeviceGuard guard(device_.ordinal);
  TRAINER_CUDA(cudaMemsetAsync(to, 0, bytes, device_.stream));
}

void CudaBackend::refuse_callers_capture() const {
  if (own_stream_) return;
  cudaStreamCaptureStatus capturing = cudaStreamCaptureStatusNone;
  TRAINER_CUDA(cudaStreamIsCapturing(device_.home, &capturing));
  if (capturing != cudaStreamCaptureStatusNone)
    throw InvalidArgument("a step can't be part of the caller's graph; end the capture of its stream first");
}

void CudaBackend::upload(void* to, std::size_t bytes, const std::function<void(std::byte*)>& fill) {
  refuse_callers_capture();
  uploader_.upload(to, bytes, fill);
}

void CudaBackend::gather(std::span<const GatherJob> jobs, void* inbox, bool is_new, std::size_t bytes,
                         const std::function<void(std::byte*)>& fill) {
  refuse_callers_capture();
  uploader_.upload_ahead(inbox, is_new, bytes, fill, [&] { cuda::gather(jobs, device_.home); });
}

std::unique_ptr<Stopwatch> CudaBackend::make_stopwatch() { return std::make_unique<CudaStopwatch>(device_); }

void CudaBackend::synchronize() {
  const DeviceGuard guard(device_.ordinal);
  TRAINER_CUDA(cudaStreamSynchronize(device_.home));
}

void CudaBackend::trim() {
  uploader_.release();
  for (CachingAllocator* cache : {&allocator_, &pinned_}) {
    cache->fence(device_.home);
    cache->trim();
  }
}

std::unique_ptr<Graph> CudaBackend::capture(const std::function<void()>& work) {
  // On a private stream, because the caller's may be the default one, which can't be captured.
  TRAINER_CUDA(cudaStreamBeginCapture(capture_stream_.get(), cudaStreamCaptureModeThreadLocal));
  cudaStream_t before = std::exchange(device_.stream, capture_stream_.get());
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  const auto end = [&] {
    device_.stream = before;
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(capture_stream_.get(), &captured);
    graph.reset(captured);
    static_cast<void>(cudaGetLastError());
    return status;
  };
  try {
    try {
      work();
    } catch (...) {
      end();
      throw;
    }
    check(end(), "cudaStreamEndCapture");
    std::unique_ptr<Graph> made;
    charge("graphs", [&] { made = std::make_unique<CudaGraph>(graph.get(), device_); });
    return made;
  } catch (const Error& failure) {
    // Nothing has run. If the work itself is at fault, running it directly will say so.
    device_.log(LogLevel::warning, concat("running a step without a graph: ", failure.what()));
    return nullptr;
  }
}

std::optional<DeviceAccounts> CudaBackend::accounts() {
  DeviceAccounts accounts = device_accounts(device_.ordinal);
  accounts.staging = pinned_.statistics();
  return accounts;
}

void CudaBackend::load_kernels(const std::function<void()>& work) {
  const DeviceGuard guard(device_.ordinal);
  charge(loaded_kernels, work, has_upstream_ ? nullptr : &allocator_);
}

std::shared_ptr<void> CudaBackend::lease(VendorLibrary library, Stream stream) {
  return cuda::lease(library, device_.ordinal, stream, &allocator_);
}

void CudaBackend::release_handles() { cuda::release_handles(device_.ordinal); }

Precision CudaBackend::choose_precision(std::span<const RecurrentShape> layers) const {
  const DeviceGuard guard(device_.ordinal);
  Precision chosen{};
  charge(loaded_kernels, [&] { chosen = cuda::choose_precision(device_, engine_, precision_, layers); });
  return chosen;
}

int CudaBackend::max_narrow_batch(std::span<const RecurrentShape> layers) const {
  return cuda::max_narrow_batch(device_, engine_, precision_, layers);
}

std::unique_ptr<RecurrentEngine> CudaBackend::make_engine(const RecurrentShape& shape, Precision precision) {
  std::unique_ptr<RecurrentEngine> engine;
  load_kernels([&] { engine = cuda::make_engine(device_, engine_, shape, precision); });
  return engine;
}

std::unique_ptr<GradientReducer> CudaBackend::make_reducer(const Group& group) {
  const DeviceGuard guard(device_.ordinal);
  std::unique_ptr<GradientReducer> reducer;
  charge(
      "NCCL", [&] { reducer = cuda::make_reducer(device_, group); }, has_upstream_ ? nullptr : &allocator_);
  return reducer;
}

}  // namespace trainer::internal::cuda
