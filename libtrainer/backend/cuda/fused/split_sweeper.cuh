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
  const Tile tile(sweep, launch.first_tile + blockIdx.y, launch.groups * group_size);
  const int group_count = ceil_div(tile.sequences, group_size);

  Kernel::Peers::open(groups, group_count);
  Kernel::prepare(sweep, launch, tile, groups, group_count);
  __syncthreads();
  Kernel::Peers::await_peers();
  if (threadIdx.x < Kernel::geometry.mma_threads()) {
    ptx::setmaxnreg_inc<Kernel::geometry.mma_registers()>();
    Kernel::run_mma_warps(sweep, launch, tile, groups, group_count, shared);
  } else {
    ptx::setmaxnreg_dec<Kernel::geometry.cell_registers()>();
    Kernel::run_cell_warps(sweep, launch, tile, groups, group_count);
  }
  Kernel::Peers::close();
}

template <Format format, SplitGeometry geometry>
class SplitSweeper final : public FragmentSweeper<format, geometry> {
  using Forward = SplitForward<format, geometry>;
  using Backward = SplitBackward<format, geometry>;
  static constexpr bool in_cluster = geometry.transport() == Transport::cluster;
  static_assert(geometry.max_groups() <= max_groups_per_block);

 public:
  explicit SplitSweeper(const Card& card) : card_(card) {
    const auto has_room = [&](int groups) {
      return std::max(shared_bytes<Forward>(groups), shared_bytes<Backward>(groups)) <= card.shared_bytes;
    };
    while (max_groups_ > 1 && !has_room(max_groups_)) --max_groups_;
    resident_ =
        std::min(count_resident(card, sweep_across_blocks<Forward>, shape_of<Forward>(1, max_groups_)),
                 count_resident(card, sweep_across_blocks<Backward>, shape_of<Backward>(1, max_groups_))) /
        geometry.blocks();
  }
  bool fits() const { return resident_ > 0; }

  bool interleaves() const override { return geometry.width == 4; }
  double cycles_per_step(int batch, int directions) const override {
    return cycles_with(groups_per_tile(batch, directions), batch, directions);
  }
  int bias_parts(int batch) const override {
    return round_up(batch, group_size) / geometry.sequences_per_warp();
  }
  void forward(const Queue& queue, const ForwardSweep& sweep) const override { run<Forward>(queue, sweep); }
  void backward(const Queue& queue, const BackwardSweep& sweep) const override {
    run<Backward>(queue, sweep);
  }

 private:
  template <class Kernel>
  static std::size_t shared_bytes(int groups) {
    return Kernel::Weights::shared_bytes + groups * sizeof(typename Kernel::Group);
  }

  template <class Kernel>
  static LaunchShape shape_of(int tiles, int groups) {
    return {dim3(geometry.blocks(), tiles), dim3(geometry.block_threads()), shared_bytes<Kernel>(groups),
            in_cluster ? geometry.blocks() : 0U, !in_cluster};
  }

  static int count_tiles(int groups, int batch, int directions) {
    return directions * ceil_div(batch, groups * group_size);
  }

  /// A step is one group's chain of latencies, or all groups' turns at the MMA warps if those take longer.
  double cycles_with(int groups, int batch, int directions) const {
    constexpr double shared_bytes_per_cycle = 128;
    constexpr int fragments = geometry.mma_warps() * geometry.forward_fragments();
    constexpr int per_turn = geometry.groups_per_turn();
    constexpr int cell_warps = geometry.group_threads() / 32;
    const double mmas = card_.cycles_per_mma * fragments * per_turn;
    const double loads =
        (Forward::Weights::shared_bytes + fragments / 2 * per_turn * sizeof(Span)) / shared_bytes_per_cycle;
    const double turn = 150 + std::max(mmas, loads);
    const double exchange = in_cluster ? 300 + 2.0 * geometry.padded : 1000 + 1.5 * geometry.padded;
    const double chain = turn + 150 * geometry.width + exchange;
    const double crowding = 30 * cell_warps * cell_warps * (groups - 1);  // cell warps that share a scheduler
    const int waves = ceil_div(count_tiles(groups, batch, directions), resident_);
    return waves * (std::max(chain, ceil_div(groups, per_turn) * turn) + crowding);
  }

  int groups_per_tile(int batch, int directions) const {
    int best = 1;
    for (int groups = 2; groups <= max_groups_; ++groups) {
      if (cycles_with(groups, batch, directions) < cycles_with(best, batch, directions)) best = groups;
    }
    return best;
  }

  template <class Kernel>
  void run(const Queue& queue, const typename Kernel::Arguments& sweep) const {
    constexpr int max_grid_y = 65535;
    const int groups = groups_per_tile(sweep.rows.batch, sweep.weights.directions);
    const int tiles = count_tiles(groups, sweep.rows.batch, sweep.weights.directions);
    // Blocks that wait for each other through a ring must all run at once, so each wave is a launch of its
    // own.
    const int per_launch = std::min(tiles, in_cluster ? max_grid_y : resident_);
    const std::size_t ring_bytes = Kernel::Peers::ring_bytes * per_launch * groups;
    const auto rings = in_cluster ? nullptr : queue.arena.take<std::byte>(ring_bytes);
    for (int first = 0; first < tiles; first += per_launch) {
      if (!in_cluster) queue_zeros(queue, rings.get(), ring_bytes);
      launch(queue, sweep_across_blocks<Kernel>,
             shape_of<Kernel>(std::min(per_launch, tiles - first), groups), sweep,
             SplitLaunch{groups, first, rings.get()});
    }
  }

  const Card& card_;
  int max_groups_ = geometry.max_groups();
  int resident_;  ///< Tiles that the card runs at once.
};

}  // namespace trainer::internal::cuda
