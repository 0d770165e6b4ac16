// The frame of the split kernels, and the choice of their launch.
//
//   shared memory   | weights that outgrow the registers | group 0 | group 1 | ...
//   threads         | MMA warps | cell warps of group 0 | of group 1 | ...
#pragma once

#include "fused/split_backward.cuh"
#include "fused/split_forward.cuh"

namespace trainer::internal::cuda {

template <class Kernel>
__global__ void __launch_bounds__(Kernel::geometry.block_threads(), 1)
    sweep_across_blocks(const __grid_constant__ typename Kernel::Arguments sweep,
                        const __grid_constant__ SplitLaunch launch) {
  extern __shared__ __align__(128) std::byte shared[];
  auto* groups = ptx::keep_in_register(
      reinterpret_cast<typename Kernel::Group*>(shared + Kernel::Weights::shared_bytes));
  const Tile tile(sweep, launch.first_tile + blockIdx.y, launch.tiling);
  const int group_count = ceil_div(tile.sequences, group_size);

  Kernel::Peers::open(groups, group_count);
  const auto scale = Kernel::prepare(sweep, launch, tile, groups, group_count);
  __syncthreads();
  Kernel::Peers::await_peers();
  if (threadIdx.x < Kernel::geometry.mma_threads()) {
    ptx::setmaxnreg_inc<Kernel::geometry.registers(Kernel::pass).mma>();
    Kernel::run_mma_warps(sweep, launch, tile, groups, group_count, scale, shared);
  } else {
    ptx::setmaxnreg_dec<Kernel::geometry.registers(Kernel::pass).cell>();
    Kernel::run_cell_warps(sweep, launch, tile, groups, group_count, scale);
  }
  Kernel::Peers::close();
}

/// Cuts a batch into tiles for one kernel, and launches it.
template <Format format, class Kernel>
class SplitLauncher {
  static constexpr SplitGeometry geometry = Kernel::geometry;
  static constexpr bool in_cluster = geometry.in_cluster();
  static constexpr int per_turn = geometry.per_turn;
  static_assert(geometry.max_groups() <= (in_cluster ? 6 : 4), "a block has 16 named barriers");

 public:
  explicit SplitLauncher(const Card& card) : card_(card) {
    while (max_groups_ > 1 && shape_of(1, max_groups_).shared_bytes > card.shared_bytes) --max_groups_;
    resident_ =
        count_resident(card, sweep_across_blocks<Kernel>, shape_of(1, max_groups_)) / geometry.blocks();
  }
  bool fits() const { return resident_ > 0; }

  double cycles_per_step(int batch, int copies) const {
    const int groups = ceil_div(batch, group_size);
    return cycles_with(count_tiles(groups, copies), groups, copies);
  }

  void run(const Queue& queue, const typename Kernel::Arguments& sweep) const {
    const int groups = ceil_div(sweep.rows.batch, group_size);
    const int per_direction = count_tiles(groups, sweep.copies);
    const int tiles = per_direction * sweep.weights.directions;
    const Tiling tiling{groups / per_direction * group_size, groups % per_direction};
    const int per_tile = ceil_div(groups, per_direction);
    // Blocks that wait for each other through a ring must all run at once, so each wave is a launch of its
    // own. Clusters come and go by themselves, and their launches are cut only to bound the exchange's
    // memory.
    const int per_launch = std::min(tiles, in_cluster ? 32 * resident_ : resident_);
    const std::size_t ring_bytes = Kernel::Peers::ring_bytes * per_launch * per_tile;
    const auto rings = queue.arena.take<std::byte>(ring_bytes);
    for (int first = 0; first < tiles; first += per_launch) {
      if (!in_cluster) queue_zeros(queue, rings.get(), ring_bytes);
      launch(queue, sweep_across_blocks<Kernel>, shape_of(std::min(per_launch, tiles - first), per_tile),
             sweep, SplitLaunch{tiling, per_tile, first, rings.get()});
    }
  }

 private:
  static LaunchShape shape_of(int tiles, int groups) {
    const int read = std::max(groups, Turn<per_turn>(groups > per_turn ? 1 : 0, groups).first + per_turn);
    return {dim3(geometry.blocks(), tiles), dim3(geometry.block_threads()),
            Kernel::Weights::shared_bytes + read * sizeof(typename Kernel::Group),
            in_cluster ? geometry.blocks() : 0U, !in_cluster};
  }

  /// One turn at the MMA warps.
  double cycles_of_turn() const {
    constexpr int each = geometry.forward_fragments();
    constexpr int shared_bytes = Kernel::Weights::shared_bytes;
    if (geometry.uses_wgmma()) return 250 + 26 * each + shared_bytes / 256;
    constexpr int fragments = geometry.mma_warps() * each;
    constexpr double loads = (shared_bytes + fragments / 2 * sizeof(Span<Format::fp16>)) / 128.0;
    return 100 + std::max(1.25 * card_.cycles_per_mma * fragments, loads);
  }

  /// A step of a tile takes the longest of three: one group's chain of latencies, all turns at the MMA warps,
  /// and all bytes through the multiprocessor's port. The constants were fitted on Hopper.
  double cycles_of_tile(int groups) const {
    constexpr bool forward = Kernel::pass == SweepPass::forward;
    constexpr double message = Kernel::Peers::bytes;
    constexpr double arrays = 90.0 * size_of(format) * geometry.units;
    constexpr double exchange =
        !in_cluster ? 1000 + message / 11 : 350 + std::min(message / 32, forward ? 250 : message);
    constexpr double port = !in_cluster                 ? (forward ? 1.5 : 2) * message
                            : Kernel::Peers::multicasts ? 0
                                                        : message;
    const double turn = cycles_of_turn();
    const int turns = ceil_div(groups, per_turn);
    const double crowding = std::clamp(turn / 2, 200.0, 350.0) * (turns - 1) + 200 * (groups - turns);
    constexpr double contention = geometry.blocks() > 64 ? 1.3 : 1;  // so many hold each other up in L2
    return contention * std::max({turn + 150 * geometry.width + exchange + crowding, turns * (turn + 150),
                                  groups * (port + arrays) / 17});
  }

  /// With the groups of each copy spread evenly over that many tiles, the larger ones first.
  double cycles_with(int tiles, int groups, int copies) const {
    const int waves = ceil_div(tiles * copies, resident_);
    const int longer_waves = ceil_div(groups % tiles * copies, resident_);
    return (waves - longer_waves) * cycles_of_tile(groups / tiles) +
           longer_waves * cycles_of_tile(groups / tiles + 1);
  }

  /// Of one copy. Among equals it takes the fewest, which leaves multiprocessors to the GEMMs.
  int count_tiles(int groups, int copies) const {
    int best = ceil_div(groups, max_groups_);
    for (int per_tile = max_groups_; per_tile > 0; --per_tile) {
      const int fewest = ceil_div(groups, per_tile);
      const int in_full_waves = std::min(groups, round_up(fewest * copies, resident_) / copies);
      for (const int tiles : {fewest, in_full_waves}) {
        if (cycles_with(tiles, groups, copies) < cycles_with(best, groups, copies)) best = tiles;
      }
    }
    return best;
  }

  const Card& card_;
  int max_groups_ = geometry.max_groups();
  int resident_;  ///< Tiles that the card runs at once.
};

/// The two geometries differ at most in their turns.
template <Format format, SplitGeometry forward_geometry, SplitGeometry geometry = forward_geometry>
class SplitSweeper final : public FragmentSweeper<format, SplitForward<format, forward_geometry>,
                                                  SplitBackward<format, geometry>> {
 public:
  explicit SplitSweeper(const Card& card) : forward_(card), backward_(card) {}
  bool fits() const { return forward_.fits() && backward_.fits(); }

  bool interleaves() const override { return geometry.width == 4; }
  double cycles_per_step(SweepPass pass, int batch, int copies) const override {
    return pass == SweepPass::forward ? forward_.cycles_per_step(batch, copies)
                                      : backward_.cycles_per_step(batch, copies);
  }
  int bias_parts(int batch) const override {
    return round_up(batch, group_size) / geometry.sequences_per_warp();
  }
  void forward(const Queue& queue, const ForwardSweep& sweep) const override { forward_.run(queue, sweep); }
  void backward(const Queue& queue, const BackwardSweep& sweep) const override {
    backward_.run(queue, sweep);
  }

 private:
  SplitLauncher<format, SplitForward<format, forward_geometry>> forward_;
  SplitLauncher<format, SplitBackward<format, geometry>> backward_;
};

}  // namespace trainer::internal::cuda
