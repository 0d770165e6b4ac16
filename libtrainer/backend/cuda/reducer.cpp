#include "reducer.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include <trainer/detail/concat.hpp>

#include "libraries.hpp"
#include "teardown.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::concat;

/// The few calls needed from NCCL 2. They are declared here, so that the build needs none of its files.
class Nccl {
 public:
  struct UniqueId {
    char bytes[128];
  };

  Nccl() = default;
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  // After an error, an orderly end would wait for ranks that may never come.
  ~Nccl() {
    if (communicator_ != nullptr)
      (works && std::uncaught_exceptions() == 0 ? destroy_ : abort_)(communicator_);
  }

  void make_id(UniqueId& id) const { call("ncclGetUniqueId", &id); }
  /// Collective.
  void join(const Communicator::Place& place, const UniqueId& id) {
    void* joined = nullptr;
    call("ncclCommInitRank", &joined, place.size, id, place.rank);
    communicator_ = joined;
  }

  void sum(const Segment& segment, cudaStream_t stream) {
    constexpr int float32 = 7;
    constexpr int float64 = 8;
    constexpr int add = 0;
    call("ncclAllReduce", static_cast<const void*>(segment.data), segment.data, segment.count,
         segment.doubles ? float64 : float32, add, communicator_, stream);
  }

  bool works = false;  ///< On all ranks.

 private:
  template <class... Parameters>
  void call(const char* name, Parameters... arguments) const {
    if (const int status = library_.symbol<int(Parameters...)>(name)(arguments...); status != 0) {
      throw DeviceError(concat(name,
                               " failed: ", library_.symbol<const char*(int)>("ncclGetErrorString")(status),
                               "; NCCL_DEBUG=WARN tells more"));
    }
  }

  const SharedLibrary& library_ = nccl_library();
  int (*destroy_)(void*) = library_.symbol<int(void*)>("ncclCommDestroy");
  int (*abort_)(void*) = library_.symbol<int(void*)>("ncclCommAbort");
  void* communicator_ = nullptr;
};

/// Collective. Group::any is compiled into the core, out of a module's reach.
bool on_any_rank(Communicator& hosts, bool holds) {
  float votes = holds ? 1 : 0;
  hosts.sum({&votes, 1});
  return votes > 0;
}

/// Collective: why NCCL is not to be tried; empty if it is.
std::string obstacle_to_nccl(const Device& device, const Group& group) {
  cudaDeviceProp properties{};
  TRAINER_CUDA(cudaGetDeviceProperties(&properties, device.ordinal));
  std::vector<std::array<char, sizeof properties.uuid>> cards(group.size());
  group.communicator().gather(&properties.uuid, sizeof properties.uuid, cards.data());
  std::sort(cards.begin(), cards.end());
  if (std::adjacent_find(cards.begin(), cards.end()) != cards.end()) return "ranks share a GPU";
  return on_any_rank(group.communicator(), !group.options().nccl) ? "NCCL is switched off" : "";
}

/// A step's graph only records an event as each segment is done. The sums stay outside it, on a stream that
/// waits for those events: NCCL wants all ranks to capture a call or none, and ranks capture as their own
/// shares and memory dictate.
class CudaReducer final : public GradientReducer {
 public:
  CudaReducer(const Device& device, const Group& group)
      : device_(device), hosts_(group.communicator()), obstacle_(obstacle_to_nccl(device, group)) {
    if (obstacle_.empty()) start_nccl();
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
  /// Collective: runs a step of NCCL's start. If it fails on any rank, all of them give NCCL up.
  bool succeeds_everywhere(const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& failure) {
      obstacle_ = failure.what();
    }
    if (!on_any_rank(hosts_, !obstacle_.empty())) return true;
    if (obstacle_.empty()) obstacle_ = "NCCL can't start on another rank";
    nccl_.reset();
    return false;
  }

  // NCCL refuses two slices of one card only as the ranks join, and connects them only for their first sum.
  void start_nccl() {
    const Communicator::Place place = hosts_.place();
    Nccl::UniqueId id{};
    std::shared_ptr<void> trial;
    const auto prepare = [&] {
      nccl_ = std::make_unique<Nccl>();
      trial = {device_.allocator->allocate(sizeof(float), device_.home),
               [this](void* block) { device_.allocator->deallocate(block); }};
      TRAINER_CUDA(cudaMemsetAsync(trial.get(), 0, sizeof(float), device_.home));
      if (place.rank == 0) nccl_->make_id(id);
    };
    if (!succeeds_everywhere(prepare)) return;
    hosts_.broadcast(&id, sizeof id);
    if (!succeeds_everywhere([&] { nccl_->join(place, id); })) return;
    if (succeeds_everywhere([&] { nccl_->sum({trial.get(), 1}, device_.home); })) nccl_->works = true;
  }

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
  std::unique_ptr<Nccl> nccl_;
};

}  // namespace

std::unique_ptr<GradientReducer> make_reducer(const Device& device, const Group& group) {
  return std::make_unique<CudaReducer>(device, group);
}

}  // namespace trainer::internal::cuda
