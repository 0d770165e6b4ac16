#pragma once

#include <memory>

#include <trainer/error.hpp>

namespace trainer {

namespace internal {
class Communicator;
}

struct GroupOptions {
  /// Points to the caller's MPI_Comm, which is duplicated. Null for MPI_COMM_WORLD; MPI is then started if
  /// need be, and if so, finalised with the last group.
  const void* communicator = nullptr;
  bool nccl = true;  ///< False sends a GPU's gradients through MPI even where NCCL could.
};

/// MPI processes (ranks) that train one model together. Give it to a Context: Trainer::step and fit on that
/// context are then collective. Every rank passes the same whole batches and computes its share of each, and
/// all hold the same weights, starting from rank 0's.
///
/// A rank that fails leaves the others waiting, so it must end its process. A group destroyed by an exception
/// doesn't finalise MPI, which makes mpirun end the job.
class TRAINER_API Group {
 public:
  /// Collective. Throws Unavailable without the MPI module or an MPI library.
  explicit Group(const GroupOptions& options = {});

  const GroupOptions& options() const { return options_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Among the ranks on this machine. The devices "auto" and "cuda" deal out its GPUs by this.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  /// Collective: whether it holds on any rank.
  bool any(bool holds) const;

  internal::Communicator& communicator() const { return *communicator_; }

 private:
  GroupOptions options_;
  std::shared_ptr<internal::Communicator> communicator_;
  int rank_;
  int size_;
  int local_rank_;
  int local_size_;
};

}  // namespace trainer
