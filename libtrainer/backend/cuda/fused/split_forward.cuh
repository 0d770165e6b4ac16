// The forward sweep of a layer that is split among blocks. For each group, in each step:
//
//   all of h --MMA warps--> sums of the block's slots --cell warps--> the block's spans of h --> every block
//
// The sums need no barrier that says they are free again. A step's h is complete only once every cell warp
// has read that step's sums.
#pragma once

#include "fused/exchange.cuh"
#include "fused/forward_cells.cuh"

namespace trainer::internal::cuda {

template <Format format, SplitGeometry shape>
struct SplitForward {
  using Arguments = ForwardSweep;
  static constexpr SplitGeometry geometry = shape;
  static constexpr bool in_cluster = geometry.transport() == Transport::cluster;
  static constexpr int units = geometry.units;
  static constexpr int width = geometry.width;
  static constexpr int blocks = geometry.blocks();
  static constexpr int spans = geometry.spans();
  static constexpr int own_spans = geometry.own_spans();
  static constexpr int per_turn = geometry.groups_per_turn();
  static constexpr int slices = geometry.slices();
  static constexpr int mma_threads = geometry.mma_threads();
  static constexpr int group_threads = geometry.group_threads();
  using Weights = Fragments<geometry.forward_fragments(), geometry.max_register_fragments(), mma_threads>;
  using Peers = Exchange<format, shape, Addressing::broadcast>;
  using Cells = ForwardCells<format, width, geometry.prefetch_depth(), group_threads>;

  /// The 1 spreads the sequences over the banks.
  using Sums = float4[slices][group_size][geometry.units + 1];
  struct Apart {
    typename Peers::Inbox inbox;
    Sums sums;
  };
  /// Where weights take shared memory too. A ring's next h is copied in only after the sums have been read.
  struct Overlaid {
    union {
      typename Peers::Inbox inbox;
      Sums sums;
    };
  };
  static constexpr bool overlays = !in_cluster && Weights::shared_bytes > 0;
  struct alignas(128) Group : std::conditional_t<overlays, Overlaid, Apart> {
    typename Cells::Storage inputs;
  };

  /// Message n is the h after step n. This writes message -1, the first state.
  static __device__ void prepare(const ForwardSweep& sweep, const SplitLaunch& launch, const Tile& tile,
                                 Group* groups, int group_count) {
    constexpr int words = spans * sizeof(Span) / 4;
    for (int i = threadIdx.x; i < group_count * words; i += blockDim.x) {
      const int nth = i / words, word = i % words;
      std::uint32_t h = 0;
      if (sweep.h_0 != nullptr) {
        const Track two = tile.track(nth * group_size + word / 8 % 8, word / 64 * span_units + word % 8 * 2);
        h = pack(two.begin(sweep).h, two.beside(1).begin(sweep).h, format);
      }
      reinterpret_cast<std::uint32_t*>(Peers(launch, nth, groups[nth].inbox).message(-1))[word] = h;
    }
  }

  static __device__ void run_mma_warps(const ForwardSweep& sweep, const SplitLaunch& launch, const Tile& tile,
                                       Group* groups, int group_count, void* spare) {
    const Weights weights(sweep, tile.direction * blocks + blockIdx.x, spare);
    const int lane = threadIdx.x % 32;
    const int slice = threadIdx.x / (mma_threads / slices);
    const int row = threadIdx.x % (mma_threads / slices) / 4;
    const int unit = blockIdx.x * units + row / span_units * span_units + unit_in_span(row % span_units);
    const float4 bias = slice == 0 ? sweep.biases[tile.direction * blocks * units + unit] : float4{};
    const int steps = tile.steps();
    for (int step = 0; step < steps; ++step) {
#pragma unroll(in_cluster ? geometry.max_groups() \
                          : 1)  // constant addresses, unless that would take registers
      for (int first = 0; first < geometry.max_groups(); first += per_turn) {
        if (first >= group_count) break;
        // A last turn with too few groups multiplies its first one again.
        const auto is_there = [&](int i) { return i == 0 || first + i < group_count; };
        const Span* h[per_turn];
#pragma unroll
        for (int i = 0; i < per_turn; ++i) {
          const int nth = is_there(i) ? first + i : first;
          const Peers peers(launch, nth, groups[nth].inbox);
          if (step > 0 && is_there(i)) peers.wait(step - 1);
          h[i] = peers.message(step - 1) + slice * (spans / slices);
        }

        constexpr int chains = 2 / per_turn;  // for each fragment, since an MMA must wait for the one before
        float4 sums[per_turn][2][chains] = {};
#pragma unroll
        for (int i = 0; i < per_turn; ++i) {
          sums[i][0][0] = float4{bias.x, bias.x, bias.y, bias.y};
          sums[i][1][0] = float4{bias.z, bias.z, bias.w, bias.w};
        }
#pragma unroll
        for (int k = 0; k < spans / slices; ++k) {
          const uint4 upper = weights[2 * k], lower = weights[2 * k + 1];
#pragma unroll
          for (int i = 0; i < per_turn; ++i) {
            const uint2 b = h[i][k][lane];
            ptx::mma<format>(sums[i][0][k % chains], upper, b);
            ptx::mma<format>(sums[i][1][k % chains], lower, b);
          }
        }
        if constexpr (overlays) ptx::bar_sync(mma_barrier, mma_threads);  // all have read h
#pragma unroll
        for (int i = 0; i < per_turn; ++i) {
          if (!is_there(i)) break;
          const float4 low = sum_of(sums[i][0]), high = sum_of(sums[i][1]);
          Sums& to = groups[first + i].sums;
          to[slice][lane % 4 * 2][row] = {low.x, low.z, high.x, high.z};
          to[slice][lane % 4 * 2 + 1][row] = {low.y, low.w, high.y, high.w};
          ptx::bar_arrive(handover_barrier(first + i), mma_threads + group_threads);
        }
      }
    }
  }

  static __device__ void run_cell_warps(const ForwardSweep& sweep, const SplitLaunch& launch,
                                        const Tile& tile, Group* groups, int group_count) {
    const CellThread<shape> me;
    if (me.group >= group_count) return;
    Group& group = groups[me.group];
    const Peers peers(launch, me.group, group.inbox);
    Cells cells(sweep, me.track(tile), group.inputs, me.index);
    const int steps = tile.steps();
    with_cell<FastMath>(sweep.weights.cell, [&](auto cell) {
      for (int step = 0; step < steps; ++step) {
        // From here to the broadcast is the critical path.
        ptx::bar_sync(handover_barrier(me.group), mma_threads + group_threads);
        float4 sums[width];
#pragma unroll
        for (int j = 0; j < width; ++j) {
          const int row = me.span * span_units + index_in_span(me.unit) + index_in_span(j);
          sums[j] = group.sums[0][me.sequence][row];
#pragma unroll
          for (int slice = 1; slice < slices; ++slice)
            sums[j] = sums[j] + group.sums[slice][me.sequence][row];
        }
        Floats<width> h = cells.advance(cell, sums);
        h[0] = Peers::spare_tag_bit(h[0], me.unit % 4 == 0);
        const bool goes_on = step + 1 < steps;
        if (goes_on)
          peers.broadcast(step, me.offset_in(blockIdx.x * own_spans + me.span), cells.passed_on(h));

        if (step > 0) peers.release(step - 1, me.index);
        cells.finish(cell, step);
        if (goes_on) peers.deliver(step, me.index);
      }
    });
    cells.pad(steps);
  }
};

}  // namespace trainer::internal::cuda
