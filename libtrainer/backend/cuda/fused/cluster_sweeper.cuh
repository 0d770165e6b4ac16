#pragma once

#include "fused/cluster_backward.cuh"
#include "fused/cluster_forward.cuh"
#include "launch.cuh"

// The frame of the cluster kernels, and the choice of their launch. Each format has a file that includes
// this.
namespace trainer::internal::cuda {

/// Shared memory holds the weights that outgrow the registers, and the tile's groups.
template <class Kernel>
constexpr std::size_t shared_bytes(int groups) {
  return Kernel::Weights::shared_bytes + groups * sizeof(typename Kernel::Group);
}

template <class Kernel>
__global__ void __launch_bounds__(ClusterGeometry::block_threads, 1)
    sweep_in_cluster(const __grid_constant__ typename Kernel::Arguments sweep,
                     const __grid_constant__ Tiling tiling) {
  extern __shared__ __align__(128) std::byte shared[];
  auto* groups =
      ptx::remembered(reinterpret_cast<typename Kernel::Group*>(shared + Kernel::Weights::shared_bytes));

  const Tile tile(sweep, tiling);
  if (threadIdx.x < 2 * tile.groups)
    groups[threadIdx.x / 2].mbarriers[threadIdx.x % 2].open(Kernel::exchange_bytes);
  if constexpr (!Kernel::relayed) ptx::arrive_in_cluster();
  Kernel::prepare(sweep, tile, groups);
  __syncthreads();
  if constexpr (!Kernel::relayed) ptx::await_cluster();  // every mbarrier is open
  if (threadIdx.x < Kernel::geometry.mma_threads()) {
    ptx::take_registers<Kernel::geometry.mma_registers()>();
    Kernel::run_mma_warps(sweep, tiling, tile, groups, shared);
  } else {
    ptx::give_up_registers<Kernel::geometry.cell_registers()>();
    Kernel::run_cell_warps(sweep, tiling, tile, groups);
  }
  if constexpr (!Kernel::relayed) {  // no block leaves while mail to or from it is under way
    ptx::arrive_in_cluster();
    ptx::await_cluster();
  }
}

template <Cell cell, Format format, ClusterGeometry geometry>
class ClusterSweeper final : public Sweeper {
  using Forward = ClusterForward<cell, format, geometry>;
  using Backward = ClusterBackward<cell, format, geometry>;

  static constexpr int max_groups = geometry.teams();
  static_assert(std::max(shared_bytes<Forward>(max_groups), shared_bytes<Backward>(max_groups)) <= 227_KiB);

 public:
  /// Cards differ in how their multiprocessors are grouped, so this one is asked how many clusters it holds.
  ClusterSweeper() : resident_(std::min(configure<Forward>(), configure<Backward>())) {}
  bool fits() const { return resident_ >= (geometry.relayed ? 2 : 1); }  // a launch has both directions

  int padded() const override { return geometry.padded; }
  bool takes_in_one_wave(int batch, int directions) const override {
    return waves(batch, directions, max_groups) == 1;
  }
  int bias_parts(int batch) const override {
    return round_up(batch, group_size) / geometry.sequences_per_warp();
  }
  std::size_t packed_bytes() const override {
    return sizeof(uint4) * geometry.blocks() * geometry.mma_threads() *
           std::max(geometry.forward_fragments(), geometry.backward_fragments());
  }
  void pack(const Queue& queue, const LayerWeights<const float>& weights, void* for_forward,
            void* for_backward) const override {
    pack_fragments(queue, weights, geometry, format, for_forward, for_backward);
  }
  void forward(const Queue& queue, const ForwardSweep& sweep) const override { run<Forward>(queue, sweep); }
  void backward(const Queue& queue, const BackwardSweep& sweep) const override {
    run<Backward>(queue, sweep);
  }

 private:
  template <class Kernel>
  static LaunchShape shape_of(int tiles, int directions, int groups) {
    return {dim3(geometry.blocks(), tiles, directions), geometry.block_threads, shared_bytes<Kernel>(groups),
            geometry.relayed ? 0 : geometry.blocks(), geometry.relayed};
  }

  template <class Kernel>
  static int configure() {
    const auto kernel = sweep_in_cluster<Kernel>;
    const LaunchConfig config(shape_of<Kernel>(1, 1, max_groups), nullptr);
    TRAINER_CUDA(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, config.dynamicSmemBytes));
    int resident = 0;
    if constexpr (geometry.relayed) {
      int device = 0, multiprocessors = 0;
      TRAINER_CUDA(cudaGetDevice(&device));
      TRAINER_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
      TRAINER_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, geometry.block_threads,
                                                                 config.dynamicSmemBytes));
      return resident * multiprocessors / geometry.blocks();
    } else {
      TRAINER_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
      TRAINER_CUDA(cudaOccupancyMaxActiveClusters(&resident, kernel, &config));
      return resident;
    }
  }

  int waves(int batch, int directions, int groups) const {
    const int at_once = geometry.relayed ? resident_ / directions * directions : resident_;
    return ceil_div(directions * ceil_div(batch, groups * group_size), at_once);
  }

  /// The fewest that take no more waves of clusters than the most would.
  int groups_per_tile(int batch, int directions) const {
    int groups = 1;
    while (waves(batch, directions, groups) > waves(batch, directions, max_groups)) ++groups;
    return groups;
  }

  template <class Kernel>
  void run(const Queue& queue, const typename Kernel::Arguments& sweep) const {
    const int directions = sweep.weights.directions;
    const int groups = groups_per_tile(sweep.rows.batch, directions);
    const int tiles = ceil_div(sweep.rows.batch, groups * group_size);
    if constexpr (geometry.relayed) {
      // The blocks of a launch must all run at once, so each wave has its own.
      const int wave = std::min(tiles, resident_ / directions);
      const std::size_t places = wave * directions * groups;
      const auto mail = queue.arena.take<std::byte>(2 * places * Kernel::relayed_bytes);
      const auto announcements = queue.arena.take<unsigned>(places * announcement_stride);
      for (int first = 0; first < tiles; first += wave) {
        queue_zeros(queue, announcements.get(), places * announcement_stride * sizeof(unsigned));
        launch(queue, sweep_in_cluster<Kernel>,
               shape_of<Kernel>(std::min(wave, tiles - first), directions, groups), sweep,
               Tiling{groups, first, mail.get(), announcements.get()});
      }
    } else {
      launch(queue, sweep_in_cluster<Kernel>, shape_of<Kernel>(tiles, directions, groups), sweep,
             Tiling{groups});
    }
  }

  int resident_;
};

template <Cell cell, Format format, ClusterGeometry geometry>
void add_if_it_fits(Sweepers& sweepers) {
  auto sweeper = std::make_unique<ClusterSweeper<cell, format, geometry>>();
  if (sweeper->fits()) sweepers.push_back(std::move(sweeper));
}

/// Those of the first padded size that holds `hidden`.
template <Cell cell, Format format, int padded = 64>
Sweepers make_narrowest(int hidden) {
  if constexpr (padded < widest_cluster_sweep) {
    if (hidden > padded) return make_narrowest<cell, format, padded + (padded < 512 ? 64 : 128)>(hidden);
  }
  Sweepers sweepers;
  if constexpr (padded <= 256) add_if_it_fits<cell, format, ClusterGeometry{padded, 2}>(sweepers);
  if constexpr (padded <= 768)
    add_if_it_fits<cell, format, ClusterGeometry{padded <= 512 ? padded : 768, 4}>(sweepers);
  if constexpr (padded > 512) add_if_it_fits<cell, format, ClusterGeometry{padded, 4, true}>(sweepers);
  return sweepers;
}

template <Format format>
Sweepers make_cluster_sweepers(Cell cell, int hidden) {
  return cell == Cell::lstm ? make_narrowest<Cell::lstm, format>(hidden)
                            : make_narrowest<Cell::gru, format>(hidden);
}

}  // namespace trainer::internal::cuda
