#pragma once

#include "fused/cluster_backward.cuh"
#include "fused/cluster_forward.cuh"
#include "launch.cuh"

// The frame of the cluster kernels, and the choice of their launch. Each format has a file that includes
// this.
namespace trainer::internal::cuda {

/// Shared memory holds the weights that outgrow the registers, what is Common, and the tile's groups.
template <class Way>
constexpr std::size_t shared_bytes(int groups) {
  return Way::Weights::shared_bytes + sizeof(typename Way::Common) + groups * sizeof(typename Way::Group);
}

template <class Way>
__global__ void __launch_bounds__(Way::geometry.block_threads(), Way::geometry.blocks_per_multiprocessor())
    sweep_in_cluster(const __grid_constant__ typename Way::Arguments sweep,
                     const __grid_constant__ Tiling tiling) {
  extern __shared__ __align__(128) std::byte shared[];
  auto& common = *reinterpret_cast<typename Way::Common*>(shared + Way::Weights::shared_bytes);
  auto* groups = reinterpret_cast<typename Way::Group*>(&common + 1);

  const Tile tile = open_tile(sweep, tiling, groups, Way::mail_bytes);
  Way::prepare(sweep, tile, groups);
  Way::relayed ? __syncthreads() : ptx::sync_cluster();  // every mailbox is open
  if (threadIdx.x < Way::threads) {
    ptx::take_registers<Way::geometry.product_registers()>();
    Way::run_products(sweep, tile, groups, shared);
    if constexpr (!Way::relayed)
      ptx::sync_cluster();  // no block leaves while mail to or from it is under way
  } else if (!Way::relayed || threadIdx.x < 2 * Way::threads) {
    ptx::give_up_registers<Way::geometry.cell_registers()>();
    Way::run_cells(sweep, tile, groups, common);
    if constexpr (!Way::relayed) ptx::sync_cluster();
  } else if constexpr (Way::relayed) {
    ptx::give_up_registers<Way::geometry.courier_registers()>();
    run_courier<Way>(sweep, tile, groups);
  }
}

template <Cell cell, Format format, ClusterGeometry geometry>
class ClusterSweeper final : public Sweeper {
  using Forward = ClusterForward<cell, format, geometry>;
  using Backward = ClusterBackward<cell, format, geometry>;

  static constexpr int most_groups = [] {
    constexpr std::size_t room = 227_KiB / geometry.blocks_per_multiprocessor() - 1_KiB;
    int groups = geometry.relayed ? geometry.couriers() : 8;
    while (shared_bytes<Forward>(groups) > room || shared_bytes<Backward>(groups) > room) --groups;
    return groups;
  }();
  static_assert(most_groups >= std::max(1, geometry.couriers()));

 public:
  /// Cards differ in how their multiprocessors are grouped, so this one is asked how many clusters it holds.
  ClusterSweeper() : resident_(std::min(configure<Forward>(), configure<Backward>())) {}
  bool fits() const { return resident_ >= (geometry.relayed ? 2 : 1); }  // a launch has both directions

  int padded() const override { return geometry.padded; }
  int sequences_at_once() const override { return resident_ * most_groups * group_size; }
  int bias_parts(int batch, int directions) const override {
    return ceil_div(batch, groups_per_tile(batch, directions) * group_size) * group_size;
  }
  std::size_t packed_bytes() const override {
    return sizeof(uint4) * geometry.blocks() * geometry.threads() *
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
  template <class Way>
  static LaunchShape shape_of(int tiles, int directions, int groups) {
    return {dim3(geometry.blocks(), tiles, directions), geometry.block_threads(), shared_bytes<Way>(groups),
            geometry.relayed ? 0 : geometry.blocks(), geometry.relayed};
  }

  template <class Way>
  static int configure() {
    const auto kernel = sweep_in_cluster<Way>;
    const LaunchConfig config(shape_of<Way>(1, 1, most_groups), nullptr);
    TRAINER_CUDA(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, config.dynamicSmemBytes));
    int resident = 0;
    if constexpr (geometry.relayed) {
      int device = 0, multiprocessors = 0;
      TRAINER_CUDA(cudaGetDevice(&device));
      TRAINER_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
      TRAINER_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, geometry.block_threads(),
                                                                 config.dynamicSmemBytes));
      return resident * multiprocessors / geometry.blocks();
    } else {
      TRAINER_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
      TRAINER_CUDA(cudaOccupancyMaxActiveClusters(&resident, kernel, &config));
      return resident;
    }
  }

  /// The fewest that take no more waves of clusters than the most would.
  int groups_per_tile(int batch, int directions) const {
    const int at_once = geometry.relayed ? resident_ / directions * directions : resident_;
    const auto waves = [&](int groups) {
      return ceil_div(directions * ceil_div(batch, groups * group_size), at_once);
    };
    int groups = 1;
    while (waves(groups) > waves(most_groups)) ++groups;
    return groups;
  }

  template <class Way>
  void run(const Queue& queue, const typename Way::Arguments& sweep) const {
    const int directions = sweep.weights.directions;
    const int groups = groups_per_tile(sweep.rows.batch, directions);
    const int tiles = ceil_div(sweep.rows.batch, groups * group_size);
    if constexpr (geometry.relayed) {
      // The blocks of a launch must all run at once, so each wave has its own.
      const int wave = std::min(tiles, resident_ / directions);
      const std::size_t places = wave * directions * groups;
      const auto mail = queue.arena.take<std::byte>(2 * places * Way::relayed_bytes);
      const auto announcements = queue.arena.take<unsigned>(places * announcement_stride);
      for (int first = 0; first < tiles; first += wave) {
        queue_zeros(queue, announcements.get(), places * announcement_stride * sizeof(unsigned));
        launch(queue, sweep_in_cluster<Way>, shape_of<Way>(std::min(wave, tiles - first), directions, groups),
               sweep, Tiling{groups, first, mail.get(), announcements.get()});
      }
    } else {
      launch(queue, sweep_in_cluster<Way>, shape_of<Way>(tiles, directions, groups), sweep, Tiling{groups});
    }
  }

  int resident_;
};

template <Cell cell, Format format, ClusterGeometry geometry>
void add_if_it_fits(Sweepers& sweepers) {
  auto sweeper = std::make_unique<ClusterSweeper<cell, format, geometry>>();
  if (sweeper->fits()) sweepers.push_back(std::move(sweeper));
}

/// Those of the first width that holds `hidden`.
template <Cell cell, Format format, int width = 64>
Sweepers make_narrowest(int hidden) {
  if constexpr (width < widest_cluster_sweep) {
    if (hidden > width) return make_narrowest<cell, format, width + (width < 512 ? 64 : 256)>(hidden);
  }
  Sweepers sweepers;
  if constexpr (width <= 768) add_if_it_fits<cell, format, ClusterGeometry{width, false}>(sweepers);
  if constexpr (width > 512) add_if_it_fits<cell, format, ClusterGeometry{width, true}>(sweepers);
  return sweepers;
}

template <Format format>
Sweepers make_cluster_sweepers(Cell cell, int hidden) {
  return cell == Cell::lstm ? make_narrowest<Cell::lstm, format>(hidden)
                            : make_narrowest<Cell::gru, format>(hidden);
}

}  // namespace trainer::internal::cuda
