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
__global__ void __launch_bounds__(2 * Way::threads, Way::geometry.blocks_per_multiprocessor())
    sweep_in_cluster(const __grid_constant__ typename Way::Arguments sweep, int most_groups) {
  extern __shared__ __align__(128) std::byte shared[];
  auto& common = *reinterpret_cast<typename Way::Common*>(shared + Way::Weights::shared_bytes);
  auto* groups = reinterpret_cast<typename Way::Group*>(&common + 1);

  const Tile tile = open_tile(sweep, most_groups, groups, Way::mail_bytes);
  Way::prepare(sweep, tile, groups);
  ptx::sync_cluster();  // every mailbox is open
  if (threadIdx.x < Way::threads) {
    ptx::take_registers<Way::geometry.product_registers()>();
    Way::run_products(sweep, tile, groups, shared);
    ptx::sync_cluster();  // no block leaves while mail to or from it is under way
  } else {
    ptx::give_up_registers<Way::geometry.cell_registers()>();
    Way::run_cells(sweep, tile, groups, common);
    ptx::sync_cluster();
  }
}

template <Cell cell, Format format, int width>
class ClusterSweeper final : public Sweeper {
  using Forward = ClusterForward<cell, format, width>;
  using Backward = ClusterBackward<cell, format, width>;
  static constexpr ClusterGeometry geometry{width};

  static constexpr int most_groups = [] {
    constexpr std::size_t room = 227_KiB / geometry.blocks_per_multiprocessor() - 1_KiB;
    int groups = 8;
    while (shared_bytes<Forward>(groups) > room || shared_bytes<Backward>(groups) > room) --groups;
    return groups;
  }();
  static_assert(most_groups >= 1);

 public:
  /// Cards differ in how their multiprocessors are grouped, so this one is asked how many clusters it holds.
  ClusterSweeper() : resident_(std::min(configure<Forward>(), configure<Backward>())) {}
  bool fits() const { return resident_ > 0; }

  int padded() const override { return width; }
  int bias_parts(int batch, int directions) const override {
    return ceil_div(batch, groups_per_tile(batch, directions) * group_size) * group_size;
  }
  std::size_t packed_bytes() const override {
    return sizeof(uint4) * geometry.blocks() * geometry.threads() *
           std::max(geometry.forward_fragments(), geometry.backward_fragments());
  }
  void pack(const Queue& queue, const LayerWeights<const float>& weights, void* for_forward,
            void* for_backward) const override {
    pack_fragments(queue, weights, format, for_forward, for_backward);
  }
  void forward(const Queue& queue, const ForwardSweep& sweep) const override { run<Forward>(queue, sweep); }
  void backward(const Queue& queue, const BackwardSweep& sweep) const override {
    run<Backward>(queue, sweep);
  }

 private:
  template <class Way>
  static LaunchShape shape_of(int tiles, int directions, int groups) {
    return {dim3(geometry.blocks(), tiles, directions), 2 * geometry.threads(), shared_bytes<Way>(groups),
            geometry.blocks()};
  }

  template <class Way>
  static int configure() {
    const auto kernel = sweep_in_cluster<Way>;
    const LaunchConfig config(shape_of<Way>(1, 1, most_groups), nullptr);
    TRAINER_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    TRAINER_CUDA(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, config.dynamicSmemBytes));
    int resident = 0;
    TRAINER_CUDA(cudaOccupancyMaxActiveClusters(&resident, kernel, &config));
    return resident;
  }

  /// The fewest that take no more waves of clusters than the most would.
  int groups_per_tile(int batch, int directions) const {
    const auto waves = [&](int groups) {
      return ceil_div(directions * ceil_div(batch, groups * group_size), resident_);
    };
    int groups = 1;
    while (waves(groups) > waves(most_groups)) ++groups;
    return groups;
  }

  template <class Way>
  void run(const Queue& queue, const typename Way::Arguments& sweep) const {
    const int groups = groups_per_tile(sweep.rows.batch, sweep.weights.directions);
    const int tiles = ceil_div(sweep.rows.batch, groups * group_size);
    launch(queue, sweep_in_cluster<Way>, shape_of<Way>(tiles, sweep.weights.directions, groups), sweep,
           groups);
  }

  int resident_;
};

/// The sweeper of the first width that holds `hidden`.
template <Cell cell, Format format, int width = 64>
std::unique_ptr<Sweeper> make_narrowest(int hidden) {
  if constexpr (width < widest_cluster_sweep) {
    if (hidden > width)
      return make_narrowest<cell, format, (width < 512 ? width + 64 : widest_cluster_sweep)>(hidden);
  }
  auto sweeper = std::make_unique<ClusterSweeper<cell, format, width>>();
  return sweeper->fits() ? std::move(sweeper) : nullptr;
}

template <Format format>
std::unique_ptr<Sweeper> make_cluster_sweeper(Cell cell, int hidden) {
  return cell == Cell::lstm ? make_narrowest<Cell::lstm, format>(hidden)
                            : make_narrowest<Cell::gru, format>(hidden);
}

}  // namespace trainer::internal::cuda
