#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <trainer/group.hpp>
#include <trainer/metrics.hpp>

#include "internal/reducer.hpp"
#include "internal/runner.hpp"

namespace trainer::internal {

struct TrainerState;

/// A trainer's steps as one rank of a group. Gradients and counts of targets are sums, and the update divides
/// one by the other, so adding both up over the ranks gives a single process's step whatever the shares.
/// All calls are collective.
class DataParallel {
 public:
  DataParallel(TrainerState& trainer, Group group);

  /// Checks that all ranks train the same model in the same way, and gives them rank 0's weights, optimizer
  /// state and carried states.
  void align();
  void align_once() {
    if (!reducer_) align();
  }
  /// This rank's first sequence and the next rank's. It is not collective.
  std::pair<int, int> share_of(const Batch& batch) const;
  /// Runs the parts of this rank's share, and the update.
  void step(const Batch& batch, const std::vector<BatchPart>& parts, float rate);

  const Group& group() const { return group_; }
  /// Throws InvalidArgument on all ranks unless all give the same text.
  void require_same(const char* what, const std::string& own) const;
  /// Overwrites the value with rank 0's.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void share(T& value) const {
    group_.communicator().broadcast(&value, sizeof value);
  }
  void share(std::string& text) const;
  void share(Metrics& metrics) const;
  void share_elements(const Tensor& tensor) const;

 private:
  void require_agreement() const;
  void cut_segments();
  void queue_gradients(Pass& pass);
  void clear_streams_of_others(int first, int end) const;

  TrainerState& trainer_;
  Group group_;
  std::unique_ptr<GradientReducer> reducer_;
  /// Gradients from the top layer down, then the totals, the marks of sparse rows, and carried states. They
  /// follow from the model alone, so that ranks agree on them whichever engine runs, and also with an empty
  /// share.
  std::vector<Segment> segments_;
  std::size_t gradient_segments_ = 0;
  std::uint64_t revision_ = 0;
  std::vector<Tensor> carried_;
  Runner last_part_;
  Runner update_;
  Batch no_batch_;
};

}  // namespace trainer::internal
