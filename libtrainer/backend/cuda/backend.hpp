#pragma once

#include <array>
#include <memory>

#include "device.hpp"
#include "gemm.hpp"
#include "internal/cuda_module.hpp"
#include "kernels/kernels.hpp"
#include "teardown.hpp"
#include "uploader.hpp"

namespace trainer::internal::cuda {

/// Made with its device current.
class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(const ContextOptions& options, int ordinal, LogSink log);
  ~CudaBackend() override;

  std::string device() const override;
  std::string description() const override { return device_.name; }
  Location location() const override { return Location::device; }
  Stream stream() const override { return device_.stream; }
  CachingAllocator& allocator() override { return allocator_; }
  std::size_t available() override;
  void with_device(const std::function<void()>& work) override;
  void with_stream(Stream stream, const std::function<void()>& work) override;
  bool is_capturing() const override;
  std::uint64_t allocation_at(const void* address) const override;
  void convert(Arena& arena, std::span<const Conversion> conversions) override;

  void copy(void* to, std::size_t to_stride, const void* from, std::size_t from_stride, std::size_t bytes,
            std::size_t rows) override;
  void zero(void* to, std::size_t bytes) override;
  void upload(void* to, std::size_t bytes, const std::function<void(std::byte*)>& fill) override;
  void gather(std::span<const GatherJob> jobs, void* inbox, bool is_new, std::size_t bytes,
              const std::function<void(std::byte*)>& fill) override;
  std::unique_ptr<Stopwatch> make_stopwatch() override;
  void synchronize() override;
  void trim() override;
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override;

  std::optional<DeviceAccounts> accounts() override;
  void load_kernels(const std::function<void()>& work) override;
  std::shared_ptr<void> lease(VendorLibrary library, Stream stream) override;
  void release_handles() override;

  Precision choose_precision(std::span<const RecurrentShape> layers) const override;
  int max_narrow_batch(std::span<const RecurrentShape> layers) const override;
  std::unique_ptr<RecurrentEngine> make_engine(const RecurrentShape& shape, Precision precision) override;
  void run(Arena& arena, const op::Any& operation) override {
    std::visit([&](const auto& chosen) { execute(device_, arena, chosen); }, operation);
  }
  std::unique_ptr<GradientReducer> make_reducer(const Group& group) override;

 private:
  void refuse_callers_capture() const;

  Teardown teardown_;
  Engine engine_;
  Precision precision_;
  bool has_upstream_;
  Card card_;
  OwnedStream own_stream_;
  OwnedStream capture_stream_ = card_.make_stream(true);
  OwnedStream side_stream_ = card_.make_stream();
  std::array<OwnedStream, max_lanes - 1> lane_streams_;
  OwnedEvent marker_ = make_event();
  CachingAllocator allocator_;
  CachingAllocator pinned_;
  GemmRunner gemms_;
  Device device_;
  Uploader uploader_;
};

}  // namespace trainer::internal::cuda
