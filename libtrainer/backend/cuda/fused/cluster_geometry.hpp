#pragma once

#include "fused/sweep.hpp"

namespace trainer::internal::cuda {

/// Sequences go through a cluster in groups of eight, the width of a tensor core's product.
constexpr int group_size = 8;

/// How a cluster divides a layer. Each block owns some units, and keeps the weights of their slots for the
/// whole sweep. Half of its threads multiply, and the others each do one unit of one sequence of a group.
///
/// A cluster has at most 16 blocks. A *relayed* one may have more, since it is a cluster only in name: its
/// blocks exchange through global memory, with a courier warp for each group.
struct ClusterGeometry {
  int padded;
  bool relayed;

  constexpr int units() const { return relayed || padded <= 512 ? 32 : padded / 16; }
  constexpr int blocks() const { return padded / units(); }
  /// Of each of the two roles.
  constexpr int threads() const { return units() * group_size; }
  constexpr int warps() const { return threads() / 32; }
  constexpr int couriers() const { return relayed ? 4 : 0; }
  constexpr int block_threads() const { return 2 * threads() + 32 * couriers(); }
  /// Of a buffer for mail. A peer may send the next step's before this one's is read, but a courier waits.
  constexpr int copies() const { return relayed ? 1 : 2; }

  /// A fragment is a thread's share of 16 x 16 weights. Forward, a warp has the slots of eight units (two
  /// tiles of 16 rows) over half of h.
  constexpr int forward_fragments() const { return 2 * (padded / 2 / 16); }
  /// Backward, a warp has all of the block's slots over some tiles of 16 elements of h.
  constexpr int tiles() const { return padded / 16; }
  constexpr int tiles_per_warp() const { return ceil_div(tiles(), warps()); }
  constexpr int backward_fragments() const { return tiles_per_warp() * (units() * slots / 16); }
  /// A warp's i-th tile, or -1. Each block starts at its own units, so that they don't all send to one peer.
  constexpr int tile_of(int rank, int warp, int i) const {
    const int nth = warp + i * warps();
    return nth < tiles() ? (nth + (relayed ? 0 : rank * (units() / 16))) % tiles() : -1;
  }

  /// Registers a thread of each role gets; 0 where an even share will do.
  constexpr int product_registers() const { return padded <= 256 ? 0 : units() == 32 ? 176 : 112; }
  constexpr int cell_registers() const { return padded <= 256 ? 0 : padded <= 512 ? 80 : 48; }
  constexpr int courier_registers() const { return 32; }
  /// Fragments beyond these lie in shared memory.
  constexpr int most_register_fragments() const { return units() == 32 ? 32 : 20; }
  constexpr int blocks_per_multiprocessor() const { return padded <= 64 ? 2 : 1; }
};

/// Writes a layer's recurrent weights as [directions, blocks, fragments, threads] fragments, for each way.
void pack_fragments(const Queue& queue, const LayerWeights<const float>& weights, ClusterGeometry geometry,
                    Format format, void* for_forward, void* for_backward);

}  // namespace trainer::internal::cuda
