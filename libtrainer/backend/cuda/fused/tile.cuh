// A *tile* is up to 48 neighbouring sequences in one direction. Tiles are independent of each other, and each
// stops at its own longest sequence. They are numbered with the direction last:
//
//   tile        0       1       2       3
//   sequences   0..n-1  0..n-1  n..2n-1 n..2n-1
//   direction   0       1       0       1
#pragma once

#include <limits>

#include "fused/track.cuh"

namespace trainer::internal::cuda {

/// The width of an MMA's B operand.
constexpr int group_size = 8;

/// How a batch is cut into tiles.
struct Tiling {
  int size;
  int larger = 0;  ///< How many tiles of each direction, the first ones, have a group more.
};

struct Tile {
  int direction;
  int first;      ///< The first sequence.
  int sequences;  ///< The batch's last tile may be short.
  int given[2];   ///< Each lane has the whole lengths of two sequences, 32 apart; 0 past the tile.
  const Sweep& sweep;

  __device__ Tile(const Sweep& of, unsigned number, Tiling tiling) : sweep(of) {
    const int direction_bits = sweep.weights.directions - 1;
    const int nth = number >> direction_bits;
    direction = number & direction_bits;
    first = nth * tiling.size + min(nth, tiling.larger) * group_size;
    sequences = min(tiling.size + (nth < tiling.larger ? group_size : 0), sweep.rows.batch - first);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int in_tile = threadIdx.x % 32 + 32 * i;
      given[i] = in_tile < sequences ? std::numeric_limits<int>::max() : 0;
      if (in_tile < sequences && sweep.rows.lengths != nullptr)
        given[i] = sweep.rows.lengths[first + in_tile];
    }
  }

  // A whole warp calls these, and as late as it can, since the lengths may still be on their way.

  /// Of the longest sequence.
  __device__ int steps() const { return sweep.steps_within(max_over_warp(max(given[0], given[1]))); }
  /// The lanes' sequences are of one group. A kernel may have more units than the arrays. Those count as
  /// lying past the batch.
  __device__ Track track(int in_tile, int unit) const {
    const int length = sweep.steps_within(__shfl_sync(~0U, in_tile < 32 ? given[0] : given[1], in_tile));
    const bool is_stored = unit < sweep.weights.padded;
    return {is_stored ? first + in_tile : sweep.rows.batch, direction, unit, is_stored ? length : 0};
  }
};

}  // namespace trainer::internal::cuda
