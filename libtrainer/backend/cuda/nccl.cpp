#include "nccl.hpp"

#include <array>
#include <chrono>
#include <exception>
#include <future>
#include <thread>
#include <utility>

#include <trainer/detail/concat.hpp>
#include <trainer/error.hpp>

namespace trainer::internal::cuda {
namespace {

struct UniqueId {
  char bytes[128];
};

/// Collective: waits until a step has ended on all ranks, or failed on any. Empty, or else why it failed.
std::string outcome_of(Communicator& hosts, std::future<void> step) {
  std::string failure;
  while (true) {
    if (step.valid() && step.wait_for(std::chrono::milliseconds(20)) != std::future_status::timeout) {
      try {
        step.get();
      } catch (const std::exception& error) {
        failure = error.what();
      }
    }
    std::array votes{failure.empty() ? 0.F : 1.F, step.valid() ? 1.F : 0.F};
    hosts.sum({votes.data(), votes.size()});
    const auto [failed, busy] = votes;
    if (failed > 0) return failure.empty() ? "NCCL can't start on another rank" : failure;
    if (busy == 0) return {};
  }
}

}  // namespace

template <class... Parameters>
void Nccl::call(const char* name, Parameters... arguments) const {
  const SharedLibrary& library = *rank_.library;
  if (const int status = library.symbol<int(Parameters...)>(name)(arguments...); status != 0) {
    throw DeviceError(
        detail::concat(name, " failed: ", library.symbol<const char*(int)>("ncclGetErrorString")(status),
                       "; NCCL_DEBUG=WARN tells more"));
  }
}

Nccl::Nccl(Rank rank)
    : rank_(std::move(rank)),
      destroy_(rank_.library->symbol<int(void*)>("ncclCommDestroy")),
      abort_(rank_.library->symbol<int(void*)>("ncclCommAbort")) {}

// After an error, an orderly end would wait for ranks that may never come.
Nccl::~Nccl() {
  if (communicator_ != nullptr)
    (works_ && std::uncaught_exceptions() == 0 ? destroy_ : abort_)(communicator_);
}

void Nccl::sum(const Segment& segment, void* stream) {
  constexpr int float32 = 7;
  constexpr int float64 = 8;
  constexpr int add = 0;
  call("ncclAllReduce", static_cast<const void*>(segment.data), segment.data, segment.count,
       segment.doubles ? float64 : float32, add, communicator_, stream);
}

// NCCL refuses two slices of one card only as the ranks join, and connects them only for their first sum. In
// both calls it waits for ever for a rank that has failed, so they run on a thread that can be left behind.
Nccl::Start Nccl::start(Communicator& hosts, const std::function<Rank()>& prepare) {
  const Communicator::Place place = hosts.place();
  std::shared_ptr<Nccl> nccl;
  UniqueId id{};
  const auto on_own_thread = [&](std::function<void(Nccl&)> step) {
    std::packaged_task<void()> task([nccl, step = std::move(step)]() mutable {
      // The last owner ends NCCL, and that may be this thread.
      const auto on_device = nccl->rank_.on_device;
      on_device([&] { step(*std::exchange(nccl, nullptr)); });
    });
    std::future<void> ended = task.get_future();
    std::thread(std::move(task)).detach();
    return outcome_of(hosts, std::move(ended));
  };

  std::string obstacle = outcome_of(hosts, std::async(std::launch::deferred, [&] {
                                      nccl = std::make_shared<Nccl>(prepare());
                                      if (place.rank == 0) nccl->call("ncclGetUniqueId", &id);
                                    }));
  if (obstacle.empty()) {
    hosts.broadcast(&id, sizeof id);
    obstacle = on_own_thread([place, id](Nccl& self) {
      void* joined = nullptr;
      self.call("ncclCommInitRank", &joined, place.size, id, place.rank);
      self.communicator_ = joined;
    });
  }
  if (obstacle.empty())
    obstacle =
        on_own_thread([](Nccl& self) { self.sum({self.rank_.trial.get(), 1}, self.rank_.stream.get()); });
  if (!obstacle.empty()) return {nullptr, obstacle};
  nccl->works_ = true;
  return {nccl, {}};
}

}  // namespace trainer::internal::cuda
