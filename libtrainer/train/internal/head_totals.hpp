#pragma once

#include <vector>

#include <trainer/group.hpp>
#include <trainer/loss.hpp>

#include "internal/runner.hpp"

namespace trainer::internal {

/// Each of a Heads' losses is a mean over the whole batch, so a part's gradient depends on counts from all
/// parts and ranks. This finds them in a trial run forward, which a batch that runs as a whole doesn't need.
class HeadTotals {
 public:
  /// Does nothing for any other loss. Both must outlive this.
  HeadTotals(const Model& model, Loss* loss);

  bool are_needed() const { return heads_ != nullptr; }
  /// Call before the parts run. With a group it is collective, and `parts` are this rank's.
  void gather(const Batch& batch, const std::vector<BatchPart>& parts, const Group* group);
  void offer(const Pass& pass) const {
    pass.state().head_totals = static_cast<LossTotals*>(totals_.address());
  }

 private:
  const Model& model_;
  Heads* heads_;
  Tensor totals_;  ///< HeadFactors::whole
  bool are_set_ = false;
  Runner trial_;
};

}  // namespace trainer::internal
