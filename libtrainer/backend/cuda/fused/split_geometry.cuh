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

/// A *span* is 16 units of a group.
template <Format format>
using Span = Packed<format, 4>[32];

struct SplitGeometry {
  InstructionSet set;
  int padded;
  int units;  ///< Of a block.
  /// The units of one sequence that a cell thread has. With 2 a step is shorter, and with 4 a block of 32
  /// units has twice the groups.
  int width;
  /// The groups that share a turn at the MMA warps. With 1 they use mma.sync. wgmma is slower for one group,
  /// and takes no longer for three.
  int per_turn = 1;

  /// Or else its blocks reach each other through a ring; see exchange.cuh.
  constexpr bool in_cluster() const { return set == InstructionSet::hopper && blocks() <= 16; }
  constexpr bool uses_wgmma() const { return per_turn > 1; }
  /// Which of 16 numbers an MMA's column stands for. Four in a row are a lane's B operand of mma.sync.
  constexpr int number_of_column(int column) const { return uses_wgmma() ? column : unit_in_span(column); }
  /// Where h lies in its span: in two core matrices for wgmma, and otherwise by sequence.
  constexpr unsigned byte_in_span(unsigned sequence, unsigned unit) const {
    return uses_wgmma() ? unit / 8 * 128 + sequence * 16 + unit % 8 * 2 : sequence * 32 + unit * 2;
  }

  constexpr int blocks() const { return padded / units; }
  constexpr int spans() const { return padded / span_units; }
  constexpr int own_spans() const { return units / span_units; }

  constexpr int mma_warps() const { return units > 32 ? units / 4 : 8; }
  constexpr int mma_threads() const { return 32 * mma_warps(); }
  constexpr int group_threads() const { return units * group_size / width; }
  constexpr int sequences_per_warp() const { return 32 * width / span_units; }

  /// Forward, a warp has the slots of eight units (two MMAs of 16 rows) over one slice of h's spans. For
  /// wgmma it has those of four units over all spans.
  constexpr int row_tiles() const { return uses_wgmma() ? 1 : 2; }
  constexpr int slices() const { return mma_warps() * row_tiles() / (units / 4); }
  constexpr int forward_fragments() const { return row_tiles() * (spans() / slices()); }
  /// A thread's sums are the slots of this unit, counted in the order of unit_in_span, from `first_slot` on.
  constexpr int row_of(int thread) const { return thread % (mma_threads() / slices()) * row_tiles() / 8; }
  constexpr int first_slot(int thread) const { return uses_wgmma() ? thread / 4 % 2 * 2 : 0; }
  constexpr int unit_of(int block, int thread) const {
    return block * units + row_of(thread) / span_units * span_units +
           unit_in_span(row_of(thread) % span_units);
  }
  constexpr WeightIndex forward_weight(FragmentElement at) const {
    const int span =
        at.thread / (mma_threads() / slices()) * (spans() / slices()) + at.fragment / row_tiles();
    return {unit_of(at.block, at.thread), first_slot(at.thread) + at.fragment % row_tiles() * 2 + at.lower,
            span * span_units + number_of_column(at.column)};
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
    return in_cluster() ? (pair + block * units / 32) % pairs() : pair;
  }
  /// The columns are the slots of four units: in a row for wgmma, and otherwise every fourth of a span. The
  /// rows are such that a lane's sums of a pair are four units in a row.
  constexpr WeightIndex backward_weight(FragmentElement at) const {
    const int lane = at.thread % 32;
    const int pair = pair_of(at.block, at.thread / 32, at.fragment / fragments_per_pair());
    const int k = at.fragment % fragments_per_pair() / 2;
    const int within = number_of_column(at.column);
    const int unit = uses_wgmma() ? 4 * k + within / slots : k / 4 * span_units + within / slots * 4 + k % 4;
    return {at.block * units + unit, within % slots,
            32 * pair + lane / 4 * 4 + at.fragment % 2 * 2 + at.lower};
  }

  /// A multiprocessor has 168 registers for each of 384 threads, 128 for each of 512, or 96 for each of 640.
  /// Hopper can give the MMA warps more than the others.
  constexpr bool fits_128_registers() const { return backward_fragments() <= 16 && !uses_wgmma(); }
  constexpr bool moves_registers() const { return set == InstructionSet::hopper && !fits_128_registers(); }
  constexpr int block_threads() const {
    return per_turn == 3 ? 640 : fits_128_registers() || moves_registers() ? 512 : 384;
  }
  struct Registers {
    int mma;  ///< 0 for as many as the others.
    int cell;
    int fragments;  ///< Those beyond lie in shared memory. With more, ptxas would serialise the wgmma.
  };
  constexpr Registers registers(SweepPass pass) const {
    const bool forward = pass == SweepPass::forward;
    if (!moves_registers()) return {0, 0, forward_fragments() <= 32 ? 32 : 30};
    if (units > 32) return {136, 104, 24};
    if (per_turn == 3) return {120, 80, 20};
    if (per_turn == 2) return forward ? Registers{168, 88, 32} : Registers{176, 80, 30};
    return {168, 88, 32};
  }
  constexpr int max_groups() const { return (block_threads() - mma_threads()) / group_threads(); }
  /// The longer a step, the less it needs, and the scarcer shared memory is.
  constexpr int prefetch_depth(Format format) const {
    return uses_wgmma() ? per_turn - 1 : in_cluster() ? 8 / size_of(format) : 0;
  }
  /// Unrolled turns have constant addresses, but in a ring that would take registers.
  constexpr int unrolled_turns() const { return in_cluster() ? max_groups() : 1; }
};

}  // namespace trainer::internal::cuda
