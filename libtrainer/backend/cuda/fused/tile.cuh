// A *tile* is up to 32 neighbouring sequences in one direction. Tiles are independent of each other, and each
// stops at its own longest sequence. They are numbered with the direction last:
//
//   tile        0       1       2       3
//   sequences   0..n-1  0..n-1  n..2n-1 n..2n-1
//   direction   0       1       0       1
#pragma once

#include "fused/track.cuh"

namespace trainer::internal::cuda {

struct Tile {
  int direction;
  int first;      ///< The first sequence.
  int sequences;  ///< Fewer than the size in the batch's last tile.
  int max_steps;
  int given;  ///< Each lane has the length of one sequence, not yet clamped; 0 past the batch.

  __device__ Tile(const Sweep& sweep, unsigned number, int size) : max_steps(sweep.rows.steps) {
    const int direction_bits = sweep.weights.directions - 1;
    direction = number & direction_bits;
    first = (number >> direction_bits) * size;
    sequences = min(size, sweep.rows.batch - first);
    const int lane = threadIdx.x % 32;
    given = lane < sequences ? max_steps : 0;
    if (lane < sequences && sweep.rows.lengths != nullptr) given = sweep.rows.lengths[first + lane];
  }

  // A whole warp calls these, and as late as it can, since the lengths may still be on their way.

  /// Of the longest sequence.
  __device__ int steps() const {
#if __CUDA_ARCH__ >= 800
    return clamped(__reduce_max_sync(~0U, given));
#else
    int longest = given;
    for (int lanes = 16; lanes > 0; lanes /= 2) longest = max(longest, __shfl_xor_sync(~0U, longest, lanes));
    return clamped(longest);
#endif
  }
  __device__ Track track(int in_tile, int unit) const {
    return {first + in_tile, direction, unit, clamped(__shfl_sync(~0U, given, in_tile))};
  }

 private:
  __device__ int clamped(int length) const { return max(0, min(length, max_steps)); }
};

}  // namespace trainer::internal::cuda
