// In a stack of one direction, a layer can start before the one below it has finished. The steps are cut into
// *chunks*, and each *stage* sweeps one chunk of up to `lanes` layers side by side, each on its own stream:
//
//   stage    0   1   2   3   4   5   6        a, b, c and d are the layers in the order of the pass,
//   lane 0   a0  a1  a2  b2  c1  c2  d2       and the digits are the chunks
//   lane 1       b0  b1  c0  d0  d1
//
// With one lane and one chunk, that is a layer after a layer.
#pragma once

#include <functional>
#include <vector>

#include "fused/sweep.hpp"

namespace trainer::internal::cuda {

struct Wavefront {
  /// Both count in the order of the pass, so backward they start at the top layer and the last steps.
  struct Task {
    int layer;
    int chunk;
  };
  using Stage = std::vector<Task>;

  int lanes = 1;
  int chunks = 1;
  double cycles = 0;  ///< An estimate for all sweeps of a forward or a backward pass.

  /// Earlier layers go first, so that few are under way at a time.
  std::vector<Stage> stages(int layers) const;
};

/// The quickest by an estimate. `cycles_per_step(n)` is for each of n layers that share the card.
Wavefront plan_wavefront(SweepPass pass, int layers, int steps, int max_lanes,
                         const std::function<double(int)>& cycles_per_step);

}  // namespace trainer::internal::cuda
