#pragma once

#include "fused/sweep.hpp"

namespace trainer::internal::cuda {

/// Sequences go through a cluster in groups of eight, the width of a tensor core's GEMM.
constexpr int group_size = 8;

/// A *span* is 16 units of a group, in 16 bits and by sequence. Lane l's eight bytes of it are one operand of
/// a GEMM as they stand, if the weights have their columns in this order: it gives the unit for each.
constexpr int span_units = 16;
constexpr int unit_in_span(int index) { return index % 8 / 2 * 4 + index % 2 + index / 8 * 2; }
constexpr int index_in_span(int unit) { return unit / 4 * 2 + unit % 2 + unit % 4 / 2 * 8; }

/// How a cluster divides a layer. Each block owns some units. Its MMA warps keep the weights of their
/// slots for the whole sweep, and serve the groups in turn. Each group has a *team* of cell warps.
struct ClusterGeometry {
  int padded;
  /// The units of one sequence that a cell thread has. With 2 a step is shorter, and with 4 a block has twice
  /// the teams.
  int width;
  /// A cluster has at most 16 blocks. A relayed one may have more, since it is a cluster only in name: its
  /// blocks exchange through global memory.
  bool relayed = false;

  constexpr int units() const { return relayed || padded <= 512 ? 32 : padded / 16; }
  constexpr int blocks() const { return padded / units(); }
  constexpr int spans() const { return padded / span_units; }

  static constexpr int block_threads = 512;
  constexpr int mma_warps() const { return units() / 4; }
  constexpr int mma_threads() const { return 32 * mma_warps(); }
  constexpr int team_threads() const { return units() * group_size / width; }
  constexpr int sequences_per_warp() const { return 32 * width / span_units; }
  constexpr int teams() const { return (block_threads - mma_threads()) / team_threads(); }

  /// A fragment is a thread's share of 16 x 16 weights. Forward, a warp has the slots of eight units (two
  /// fragments of 16 rows) over half of h's spans.
  constexpr int forward_fragments() const { return 2 * (spans() / 2); }
  /// Backward, a warp has all of the block's slots over some pairs of h's spans.
  constexpr int pairs() const { return spans() / 2; }
  constexpr int pairs_per_warp() const { return ceil_div(pairs(), mma_warps()); }
  constexpr int fragments_per_pair() const { return 2 * (units() * slots / 16); }
  constexpr int backward_fragments() const { return pairs_per_warp() * fragments_per_pair(); }
  /// A warp's i-th pair. Each block starts at its own units, so that they don't all send to one peer.
  constexpr int pair_of(int rank, int warp, int i) const {
    return (warp + i * mma_warps() + (relayed ? 0 : rank * units() / 32)) % pairs();
  }

  /// Registers a thread of each role gets; 0 where an even share will do.
  constexpr int mma_registers() const { return padded <= 256 ? 0 : units() == 32 ? 168 : 136; }
  constexpr int cell_registers() const { return padded <= 256 ? 0 : units() == 32 ? 88 : 104; }
  /// Fragments beyond these lie in shared memory.
  constexpr int max_register_fragments() const { return relayed ? 30 : units() == 32 ? 32 : 24; }
  /// Of a buffer for mail. A peer may send the next step's before this one's is read, but relayed mail waits.
  constexpr int copies() const { return relayed ? 1 : 2; }
  /// How many steps ahead a cell thread starts to fetch its inputs.
  constexpr int prefetch_depth() const { return relayed ? 1 : 4; }
};

/// Writes a layer's recurrent weights as [directions, blocks, fragments, GEMM threads] fragments, for each
/// way.
void pack_fragments(const Queue& queue, const LayerWeights<const float>& weights, ClusterGeometry geometry,
                    Format format, void* for_forward, void* for_backward);

}  // namespace trainer::internal::cuda
