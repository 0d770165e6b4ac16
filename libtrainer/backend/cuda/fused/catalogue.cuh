// Which tensor-core kernels exist. Each entry is two kernels for each format and GPU, so the list is kept
// short.
//
//   hidden up to   every GPU                          Hopper also
//   128            one block                          above 64, a cluster of blocks of 32 units
//   512            a ring of blocks of 32 units       a cluster of the same
//   768            the same, or of 16 units, whose    a cluster of blocks of 48 units
//                  weights need no shared memory
//   1,024          the same two                       from 512 on, the ring with twice the groups
//   1,536          a ring of blocks of 16 units
#pragma once

#include "fused/block_sweep.cuh"
#include "fused/split_sweeper.cuh"

namespace trainer::internal::cuda {

/// Calls `add` with the first of the sizes that holds the layer, as a template argument.
template <int... sizes, class Add>
void with_first_size(int hidden, Add add) {
  static_cast<void>(((hidden <= sizes && (add.template operator()<sizes>(), true)) || ...));
}

template <class Candidate>
void add_if_it_fits(const Card& card, Sweepers& sweepers) {
  auto sweeper = std::make_unique<Candidate>(card);
  if (sweeper->fits()) sweepers.push_back(std::move(sweeper));
}

template <InstructionSet set, Format format>
void add_tensor_core_sweepers(const Card& card, int hidden, Sweepers& sweepers) {
  const auto split = [&]<int units, int width>() {
    return [&]<int padded>() {
      add_if_it_fits<SplitSweeper<format, SplitGeometry{set, padded, units, width}>>(card, sweepers);
    };
  };
  if constexpr (set == InstructionSet::hopper) {
    if (hidden > 64) with_first_size<128, 192, 256>(hidden, split.template operator()<32, 2>());
    if (hidden <= 128) return;
    with_first_size<192, 256, 320, 384, 448, 512>(hidden, split.template operator()<32, 4>());
    if (hidden > 512) with_first_size<768>(hidden, split.template operator()<48, 4>());
    if (hidden > 512) with_first_size<640, 768, 896, 1024>(hidden, split.template operator()<32, 4>());
  } else {
    with_first_size<64, 128>(hidden, [&]<int padded>() {
      constexpr int depth = set == InstructionSet::turing ? 0 : 4;
      add_if_it_fits<BlockSweeper<format, BlockGeometry{padded, 1, depth}>>(card, sweepers);
      add_if_it_fits<BlockSweeper<format, BlockGeometry{padded, 2, depth}>>(card, sweepers);
    });
    if (hidden <= 128) return;
    with_first_size<192, 256, 320, 384, 448, 512>(hidden, split.template operator()<32, 4>());
    if (hidden <= 512) return;
    with_first_size<768, 1024>(hidden, split.template operator()<16, 2>());
    if constexpr (set == InstructionSet::ampere) {  // Turing's shared memory can't hold these
      with_first_size<640, 768, 1024>(hidden, split.template operator()<32, 4>());
      if (hidden > 1024) with_first_size<1280, 1536>(hidden, split.template operator()<16, 2>());
    }
  }
}

}  // namespace trainer::internal::cuda
