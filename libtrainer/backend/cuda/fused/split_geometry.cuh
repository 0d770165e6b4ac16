// How a layer that is too large for one block is split among several. Each block owns some units, and its
// warps have two roles:
//
//   MMA warps    keep the recurrent weights of the block's units for the whole sweep
//   cell warps   keep the state; each *group* of eight sequences has its own
//
// A tile's groups take turns at the MMA warps, so one's exchange and cells hide behind the others' GEMMs:
//
//   MMA warps    | group 0 | group 1 | group 0 | group 1 |
//   group 0                | cells, exchange   | cells, exchange ...
#pragma once

#include "fused/fragments.cuh"
#include "fused/tile.cuh"

namespace trainer::internal::cuda {

/// The width of an MMA's B operand.
constexpr int group_size = 8;

/// A *span* is 16 units of a group, in 16 bits and by sequence. Lane l's eight bytes of it are a B operand as
/// they stand, if the weights have their columns in the order of unit_in_span.
using Span = uint2[32];

/// How the blocks of a tile reach each other; see exchange.cuh.
enum class Transport { cluster, ring };

struct SplitGeometry {
  InstructionSet set;
  int padded;
  int units;  ///< Of a block.
  /// The units of one sequence that a cell thread has. With 2 a step is shorter, and with 4 a block of 32
  /// units has twice the groups.
  int width;

  constexpr Transport transport() const {
    return set == InstructionSet::hopper && blocks() <= 16 ? Transport::cluster : Transport::ring;
  }
  constexpr int blocks() const { return padded / units; }
  constexpr int spans() const { return padded / span_units; }
  constexpr int own_spans() const { return units / span_units; }

  constexpr int mma_warps() const { return units > 32 ? units / 4 : 8; }
  constexpr int mma_threads() const { return 32 * mma_warps(); }
  constexpr int group_threads() const { return units * group_size / width; }
  constexpr int sequences_per_warp() const { return 32 * width / span_units; }

  /// Forward, a warp has the slots of eight units (two fragments of 16 rows) over one slice of h's spans.
  constexpr int slices() const { return mma_warps() / (units / 8); }
  constexpr int slice_threads() const { return mma_threads() / slices(); }
  constexpr int forward_fragments() const { return 2 * (spans() / slices()); }
  constexpr WeightIndex forward_weight(FragmentElement at) const {
    const int row = at.thread % slice_threads() / 4;
    const int span = at.thread / slice_threads() * (spans() / slices()) + at.fragment / 2;
    return {at.block * units + row / span_units * span_units + unit_in_span(row % span_units),
            at.fragment % 2 * 2 + at.lower, span * span_units + unit_in_span(at.column)};
  }

  /// Backward, a warp has all of the block's slots over some pairs of h's spans.
  constexpr int pairs() const { return spans() / 2; }
  constexpr int backward_warps() const { return pairs() < mma_warps() ? pairs() : mma_warps(); }
  constexpr int pairs_per_warp() const { return ceil_div(pairs(), mma_warps()); }
  constexpr int fragments_per_pair() const { return 2 * (units * slots / 16); }
  constexpr int backward_fragments() const { return pairs_per_warp() * fragments_per_pair(); }
  /// A warp's i-th pair. In a cluster each block starts at its own units, so that they don't all send to one
  /// peer.
  constexpr int pair_of(int block, int warp, int i) const {
    const int pair = warp + i * mma_warps();
    return transport() == Transport::cluster ? (pair + block * units / 32) % pairs() : pair;
  }
  /// The columns are the slots of every fourth unit of one of the block's spans. The rows are such that a
  /// lane has eight units in a row once the sums of a pair are transposed.
  constexpr WeightIndex backward_weight(FragmentElement at) const {
    const int lane = at.thread % 32;
    const int pair = pair_of(at.block, at.thread / 32, at.fragment / fragments_per_pair());
    const int k = at.fragment % fragments_per_pair() / 2;
    const int within = unit_in_span(at.column);
    return {at.block * units + k / 4 * span_units + within / slots * 4 + k % 4, within % slots,
            32 * pair + lane / 8 * 8 + at.fragment % 2 * 4 + at.lower * 2 + lane / 4 % 2};
  }

  /// A multiprocessor has 128 registers for each of 512 threads, or 168 for each of 384. Hopper can give the
  /// MMA warps more than the others instead.
  constexpr bool fits_128_registers() const { return backward_fragments() <= 16; }
  constexpr bool moves_registers() const { return set == InstructionSet::hopper && !fits_128_registers(); }
  constexpr int block_threads() const { return fits_128_registers() || moves_registers() ? 512 : 384; }
  constexpr int cell_registers() const {
    return !moves_registers() ? 0 : units > 32 ? 104 : transport() == Transport::ring ? 96 : 88;
  }
  constexpr int mma_registers() const {
    return !moves_registers() ? 0 : units > 32 ? 136 : 256 - cell_registers();
  }
  /// Fragments beyond these lie in shared memory.
  constexpr int max_register_fragments() const {
    return forward_fragments() <= 32 ? 32 : units > 32 ? 24 : moves_registers() ? 28 : 30;
  }
  constexpr int max_groups() const { return (block_threads() - mma_threads()) / group_threads(); }
  /// Weights in shared memory take longer to load than to multiply, so where a ring's block has four groups,
  /// two share a turn at the MMA warps.
  constexpr int groups_per_turn() const {
    return transport() == Transport::ring && moves_registers() ? 2 : 1;
  }
  /// A ring's steps are long enough for a load from L2, and its shared memory is scarce.
  constexpr int prefetch_depth() const { return transport() == Transport::cluster ? 4 : 0; }
};

/// What a launch adds to the sweep. Its grid is (blocks, tiles).
struct SplitLaunch {
  int groups;  ///< Of a whole tile.
  int first_tile;
  std::byte* rings;  ///< One for each group of each tile of the launch, cleared; null for clusters.
};

// A block's named barriers.
constexpr int max_groups_per_block = 4;
constexpr int handover_barrier(int group) { return 1 + group; }  ///< Between the two roles.
constexpr int delivery_barrier(int group) { return 1 + max_groups_per_block + group; }
constexpr int group_barrier(int group) { return 1 + 2 * max_groups_per_block + group; }
constexpr int mma_barrier = 1 + 3 * max_groups_per_block;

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
  unsigned place = index % per_span;                       ///< Within the span, as are the next two.
  unsigned sequence = place * width / span_units;
  unsigned unit = place * width % span_units;

  /// Its own bytes of span number `which`.
  __device__ unsigned offset_in(unsigned which) const {
    return which * sizeof(Span) + place * sizeof(Packed<width>);
  }
  __device__ Packed<width> own(const Span& in) const {
    return reinterpret_cast<const Packed<width>*>(in)[place];
  }

  /// Of its first unit.
  __device__ Track track(const Tile& tile) const {
    return tile.track(group * group_size + sequence, blockIdx.x * units + span * span_units + unit);
  }
};

}  // namespace trainer::internal::cuda
