#pragma once

#include <functional>
#include <memory>
#include <string>

#include "internal/reducer.hpp"
#include "internal/shared_library.hpp"

// NCCL 2 among the ranks of a Communicator. This needs none of NCCL's or CUDA's headers, so that the ranks'
// agreement can be tested without GPUs.
namespace trainer::internal::cuda {

class Nccl {
 public:
  /// What the start needs of this rank's GPU. A start that is given up keeps it, perhaps past the context.
  struct Rank {
    const SharedLibrary* library;
    std::function<void(const std::function<void()>&)> on_device;  ///< Runs work with the GPU current.
    std::shared_ptr<void> stream;
    std::shared_ptr<void> trial;  ///< One float on the device.
  };
  /// NCCL on all ranks, or on none and the reason.
  struct Start {
    std::shared_ptr<Nccl> nccl;
    std::string obstacle;
  };

  /// Collective. `prepare` may throw an Error, which is then the obstacle.
  static Start start(Communicator& hosts, const std::function<Rank()>& prepare);

  explicit Nccl(Rank rank);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  /// Collective, and queued on the stream.
  void sum(const Segment& segment, void* stream);

 private:
  template <class... Parameters>
  void call(const char* name, Parameters... arguments) const;

  Rank rank_;
  int (*destroy_)(void*);
  int (*abort_)(void*);
  void* communicator_ = nullptr;
  bool works_ = false;  ///< On all ranks.
};

}  // namespace trainer::internal::cuda
