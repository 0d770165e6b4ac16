#include "reducer.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include <trainer/detail/concat.hpp>

#include "libraries.hpp"
#include "nccl.hpp"
#include "teardown.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::concat;

/// Collective: why NCCL is not to be tried; empty if it is.
std::string obstacle_to_nccl(const Device& device, const Group& group) {
  cudaDeviceProp properties{};
  TRAINER_CUDA(cudaGetDeviceProperties(&properties, device.ordinal));
  std::vector<std::array<char, sizeof properties.uuid>> cards(group.size());
  group.communicator().gather(&properties.uuid, sizeof properties.uuid, cards.data());
  std::sort(cards.begin(), cards.end());
  if (std::adjacent_find(cards.begin(), cards.end()) != cards.end()) return "ranks share a GPU";
  float against = group.options().nccl ? 0 : 1;
  group.communicator().sum({&against, 1});
  return against > 0 ? "NCCL is switched off" : "";
}

Nccl::Rank prepare_for_nccl(int ordinal) {
  const auto on_device = [ordinal](const std::function<void()>& work) {
    const DeviceGuard guard(ordinal);
    work();
  };
  Nccl::Rank rank{&nccl_library(), on_device};
  void* trial = nullptr;
  TRAINER_CUDA(cudaMalloc(&trial, sizeof(float)));
  rank.trial = Owned<void*, cudaFree>(trial);
  rank.stream = make_stream(true);
  return rank;
}

/// A step's graph only records an event as each segment is done. The sums stay outside it, on a stream that
/// waits for those events: NCCL wants all ranks to capture a call or none, and ranks capture as their own
/// shares and memory dictate.
class CudaReducer final : public GradientReducer {
 public:
  CudaReducer(const Device& device, const Group& group)
      : device_(device), hosts_(group.communicator()), obstacle_(obstacle_to_nccl(device, group)) {
    if (!obstacle_.empty()) return;
    Nccl::Start start = Nccl::start(hosts_, [&] { return prepare_for_nccl(device.ordinal); });
    nccl_ = std::move(start.nccl);
    obstacle_ = std::move(start.obstacle);
  }
  ~CudaReducer() override { teardown_.begin(device_.ordinal); }

  std::string description() const override { return nccl_ ? "NCCL" : concat("MPI (", obstacle_, ")"); }

  void ready(std::size_t index, const Segment& /*segment*/) override {
    while (events_.size() <= index) events_.push_back(make_event());
    const bool capturing = device_.stream != device_.home;
    TRAINER_CUDA(cudaEventRecordWithFlags(events_[index].get(), device_.stream,
                                          capturing ? cudaEventRecordExternal : cudaEventRecordDefault));
  }

  void finish(std::span<const Segment> segments) override {
    for (std::size_t index = 0; index < segments.size(); ++index) {
      TRAINER_CUDA(cudaStreamWaitEvent(stream_.get(), events_[index].get()));
      nccl_ ? nccl_->sum(segments[index], stream_.get()) : sum_on_host(segments[index]);
    }
    TRAINER_CUDA(cudaEventRecord(summed_.get(), stream_.get()));
    TRAINER_CUDA(cudaStreamWaitEvent(device_.home, summed_.get()));
  }

 private:
  // The GPU goes on with the layers below meanwhile.
  void sum_on_host(const Segment& segment) {
    staging_.resize(std::max(staging_.size(), segment.bytes()));
    const auto copy = [&](void* to, const void* from) {
      TRAINER_CUDA(cudaMemcpyAsync(to, from, segment.bytes(), cudaMemcpyDefault, stream_.get()));
      TRAINER_CUDA(cudaStreamSynchronize(stream_.get()));
    };
    copy(staging_.data(), segment.data);
    hosts_.sum({staging_.data(), segment.count, segment.doubles});
    copy(segment.data, staging_.data());
  }

  Teardown teardown_;
  const Device& device_;
  Communicator& hosts_;
  std::string obstacle_;
  OwnedStream stream_ = make_stream(true);
  OwnedEvent summed_ = make_event();
  std::vector<OwnedEvent> events_;
  std::vector<std::byte> staging_;
  std::shared_ptr<Nccl> nccl_;
};

}  // namespace

std::unique_ptr<GradientReducer> make_reducer(const Device& device, const Group& group) {
  return std::make_unique<CudaReducer>(device, group);
}

}  // namespace trainer::internal::cuda
