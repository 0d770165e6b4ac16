// Which tensor-core kernels exist. Each entry is two or three kernels for each format and GPU, so the list is
// kept short, and tf32 has only some of the sizes.
//
//   hidden up to   every GPU                          Hopper also
//   128            one block                          above 64, a cluster of blocks of 32 units
//   512            a ring of blocks of 32 units       clusters of the same, with 2, 4 or (forward) 6 groups
//   768            the same, or of 16 units, whose    a cluster of blocks of 48 units
//                  weights need no shared memory
//   1,024          the same two                       from 512 on, the ring with wgmma and twice the groups
//   1,536          a ring of blocks of 16 units
#pragma once

#include "fused/block_sweep.cuh"
#include "fused/split_sweeper.cuh"

namespace trainer::internal::cuda {

template <Format format>
class Catalogue {
 public:
  Catalogue(const Card& card, int hidden, Sweepers& sweepers)
      : card_(card), hidden_(hidden), sweepers_(sweepers) {}

  // Each takes the first of the sizes that holds the layer, if that has more than `above` units.

  template <int prefetch_depth, int... sizes>
  void in_one_block() {
    with_first<0, sizes...>([&]<int padded>() {
      add<BlockSweeper<format, BlockGeometry{padded, 1, prefetch_depth}>>();
      add<BlockSweeper<format, BlockGeometry{padded, 2, prefetch_depth}>>();
    });
  }

  /// `like` has `above` as its size.
  template <SplitGeometry like, int... sizes>
  void split() {
    with_first<like.padded, sizes...>([&]<int padded>() {
      constexpr SplitGeometry forward{like.set, padded, like.units, like.width, like.per_turn};
      // Backward, a cluster is bound by its exchange, and wgmma gains nothing.
      constexpr SplitGeometry backward{like.set, padded, like.units, like.width,
                                       forward.in_cluster() ? 1 : like.per_turn};
      add<SplitSweeper<format, forward, backward>>();
    });
  }

 private:
  template <int above, int... sizes, class Add>
  void with_first(Add add_size) {
    if (hidden_ <= above) return;
    static_cast<void>(((hidden_ <= sizes && (add_size.template operator()<sizes>(), true)) || ...));
  }

  template <class Candidate>
  void add() {
    auto sweeper = std::make_unique<Candidate>(card_);
    if (sweeper->fits()) sweepers_.push_back(std::move(sweeper));
  }

  const Card& card_;
  int hidden_;
  Sweepers& sweepers_;
};

template <InstructionSet set, Format format>
void add_tensor_core_sweepers(const Card& card, int hidden, Sweepers& sweepers) {
  using Like = SplitGeometry;
  Catalogue<format> add(card, hidden, sweepers);
  if constexpr (set == InstructionSet::hopper && format == Format::fp32) {
    add.template split<Like{set, 64, 32, 2}, 128, 256, 384>();
    add.template split<Like{set, 128, 32, 4}, 256, 384, 512>();
    add.template split<Like{set, 512, 32, 4, 2}, 768, 1024>();
  } else if constexpr (set == InstructionSet::hopper) {
    add.template split<Like{set, 64, 32, 2}, 128, 192, 256, 320, 384, 512>();
    add.template split<Like{set, 128, 32, 4}, 192, 256, 320, 384, 448, 512>();
    add.template split<Like{set, 192, 32, 4, 3}, 256, 384, 416, 448, 512>();
    add.template split<Like{set, 512, 48, 4}, 768>();
    add.template split<Like{set, 512, 32, 4, 2}, 640, 768, 896, 1024>();
  } else if constexpr (format == Format::fp32) {
    add.template in_one_block<4, 64, 128>();
    add.template split<Like{set, 128, 32, 4}, 256, 384, 512>();
    add.template split<Like{set, 512, 16, 2}, 768, 1024>();
  } else {
    add.template in_one_block<set == InstructionSet::turing ? 0 : 4, 64, 128>();
    add.template split<Like{set, 128, 32, 4}, 192, 256, 320, 384, 448, 512>();
    add.template split<Like{set, 512, 16, 2}, 768, 1024>();
    if constexpr (set == InstructionSet::ampere) {  // Turing's shared memory can't hold these
      add.template split<Like{set, 512, 32, 4}, 640, 768, 1024>();
      add.template split<Like{set, 1024, 16, 2}, 1280, 1536>();
    }
  }
}

}  // namespace trainer::internal::cuda
