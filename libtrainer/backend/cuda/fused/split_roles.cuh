// What the two roles of a split kernel know of each other, and of their place in a launch:
//
//   forward    exchange --> MMA warps --handover barrier--> a group's cell warps --> exchange
//   backward   exchange --> a group's cell warps --handover barrier--> MMA warps --> exchange
#pragma once

#include <algorithm>
#include <cstddef>

#include "fused/split_geometry.cuh"

namespace trainer::internal::cuda {

/// What a launch adds to the sweep. Its grid is (blocks, tiles).
struct SplitLaunch {
  Tiling tiling;
  int groups;  ///< Of the largest tile.
  int first_tile;
  std::byte* rings;  ///< Global memory for the exchange of each group of each tile of the launch.
};

// A block's named barriers.
constexpr int handover_barrier(int group) { return 1 + group; }  ///< Between the two roles.
constexpr int delivery_barrier(int group) { return mma_barrier - 1 - group; }
constexpr int ring_barrier(int group) { return 5 + group; }  ///< A ring has at most four groups.

/// The groups of a tile's n-th turn at the MMA warps. With several to a turn there are at most two turns,
/// which share them evenly. The MMAs always take `per_turn` from the first on, and what they make of the
/// others' memory is dropped.
template <int per_turn>
struct Turn {
  int first;
  int count;  ///< Not above 0 past the last turn.

  constexpr Turn(int nth, int groups) {
    const int each = per_turn == 1 ? 1 : groups <= per_turn ? groups : (groups + 1) / 2;
    first = nth * each;
    count = std::min(each, groups - first);
  }

  /// Calls `work(group, its place in the turn)`.
  template <class Work>
  __device__ void each(Work work) const {
#pragma unroll
    for (int i = 0; i < per_turn; ++i) {
      if (i == 0 || i < count) work(first + i, i);
    }
  }
};

/// A cell thread's place in its block.
template <SplitGeometry shape>
struct CellThread {
  static constexpr int first = shape.mma_threads();
  static constexpr int group_threads = shape.group_threads();
  static constexpr int units = shape.units;
  static constexpr int width = shape.width;
  static constexpr unsigned per_span = group_size * span_units / width;

  // A shuffle tells the compiler that all lanes agree.
  int group = __shfl_sync(~0U, (threadIdx.x - first) / group_threads, 0);
  unsigned index = (threadIdx.x - first) % group_threads;  ///< Within the group.
  unsigned span = __shfl_sync(~0U, index / per_span, 0);   ///< Within the block.
  unsigned sequence = index % per_span * width / span_units;
  unsigned unit = index * width % span_units;  ///< Within the span.

  /// Of its first unit.
  __device__ Track track(const Tile& tile) const {
    return tile.track(group * group_size + sequence, blockIdx.x * units + span * span_units + unit);
  }
};

}  // namespace trainer::internal::cuda
