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
  static constexpr SweepPass pass = SweepPass::forward;
  static constexpr SplitGeometry geometry = shape;
  static constexpr Format operand = operand_format(format);
  static constexpr bool in_cluster = geometry.in_cluster();
  static constexpr int units = geometry.units;
  static constexpr int width = geometry.width;
  static constexpr int blocks = geometry.blocks();
  static constexpr int spans = geometry.spans();
  static constexpr int per_turn = geometry.per_turn;
  static constexpr int row_tiles = geometry.row_tiles();
  static constexpr int slices = geometry.slices();
  static constexpr int mma_threads = geometry.mma_threads();
  static constexpr int group_threads = geometry.group_threads();
  using Weights = Fragments<geometry.forward_fragments(), geometry.registers(pass).fragments, mma_threads,
                            geometry.uses_wgmma()>;
  using Peers = Exchange<operand, shape, Addressing::broadcast>;
  using Cells = ForwardCells<format, width, geometry.prefetch_depth(format), group_threads>;

  static constexpr int sums_row = units + 1;  ///< The 1 spreads the sequences over the banks.
  using Sums = float4[slices][group_size][sums_row];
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
  static_assert(!overlays || sizeof(Sums) <= spans * sizeof(Span<operand>),
                "the sums may cover only the message");
  struct alignas(128) Group : std::conditional_t<overlays, Overlaid, Apart> {
    typename Cells::Storage inputs;
  };

  /// Message n is the h after step n. This writes message -1, the first state, and returns the scale of all.
  static __device__ Scale<format> prepare(const ForwardSweep& sweep, const SplitLaunch& launch,
                                          const Tile& tile, Group* groups, int group_count) {
    constexpr SplitGeometry split = shape;
    constexpr int at_once = geometry.block_threads() / 64;  // spans, with two units a thread
    const auto scale = scale_for_h<format>(sweep, tile);
    const unsigned sequence = threadIdx.x / 8 % 8, unit = threadIdx.x % 8 * 2, first = threadIdx.x / 64;
#pragma unroll 2
    for (int nth = 0; nth < group_count; ++nth) {
      Floats<2> h[ceil_div(spans, at_once)] = {};
      if (sweep.h_0 != nullptr) {
        const Track two = tile.track(nth * group_size + sequence, 0).beside(first * span_units + unit);
        const bool is_reset = two.read_reset(sweep, 0) != 0;
#pragma unroll
        for (int i = 0; i < 2 * ceil_div(spans, at_once); ++i) {
          const float given = two.beside(i / 2 * at_once * span_units + i % 2).read(sweep, sweep.h_0);
          h[i / 2][i % 2] = is_reset ? 0 : scale.up(given);
        }
      }
      auto* to = reinterpret_cast<std::byte*>(Peers(launch, nth, groups[nth].inbox).message(-1) + first);
#pragma unroll
      for (int i = 0; i < ceil_div(spans, at_once); ++i) {
        if (first + i * at_once >= spans) break;
        *reinterpret_cast<Words<1>*>(to + i * at_once * sizeof(Span<operand>) +
                                     split.byte_in_span(sequence, unit)) = pack<operand>(h[i]);
      }
    }
    if constexpr (geometry.uses_wgmma()) ptx::fence_proxy_async_shared();
    return scale;
  }

  /// Adds a warp's slice of the products to its sums, for each group of a turn. The groups' `h` lie a Group
  /// apart.
  static __device__ void multiply(const Weights& weights, const Span<operand>* h,
                                  float4 (&sums)[row_tiles][per_turn]) {
    if constexpr (geometry.uses_wgmma()) {
      const ptx::MatrixDescriptor b(h, 128, sizeof(Group));
      ptx::wgmma_batch(sums, [&] {
#pragma unroll
        for (int i = 0; i < spans; ++i) weights.template wgmma<operand>(sums[0], i, b.at(i * sizeof(*h)));
      });
    } else {
      float4 odd[2] = {};  // an MMA must wait for the one before on the same sums
#pragma unroll
      for (int i = 0; i < geometry.forward_fragments(); ++i)
        ptx::mma<operand>(i / 2 % 2 == 0 ? sums[i % 2][0] : odd[i % 2], weights[i],
                          h[i / 2][threadIdx.x % 32]);
#pragma unroll
      for (int i = 0; i < 2; ++i) sums[i][0] = sums[i][0] + odd[i];
    }
  }

  static __device__ void run_mma_warps(const ForwardSweep& sweep, const SplitLaunch& launch, const Tile& tile,
                                       Group* groups, int group_count, Scale<format> scale,
                                       std::byte* spare) {
    constexpr SplitGeometry split = shape;
    const Weights weights(sweep, tile.direction * blocks + blockIdx.x, spare);
    const int slice = __shfl_sync(~0U, threadIdx.x / (mma_threads / slices), 0);
    const int first_slot = split.first_slot(threadIdx.x);
    const unsigned place = ptx::keep_in_register(  // of its first sequence's sums, in floats
        ((slice * group_size + threadIdx.x % 4 * 2) * sums_row + split.row_of(threadIdx.x)) * slots +
        first_slot);
    const float4 all = Track{0, tile.direction, split.unit_of(blockIdx.x, threadIdx.x)}.biases(sweep);
    const float4 bias = slice > 0 ? float4{} : scale.up(first_slot > 0 ? float4{all.z, all.w} : all);
    const int steps = tile.steps();
    for (int step = 0; step < steps; ++step) {
#pragma unroll(geometry.unrolled_turns())
      for (int nth = 0; nth < geometry.max_groups() / per_turn; ++nth) {
        const Turn<per_turn> turn(nth, group_count);
        if (turn.count <= 0) break;
        float4 sums[row_tiles][per_turn];
#pragma unroll
        for (int i = 0; i < row_tiles * per_turn; ++i) {
          const float upper = pick(bias, i / per_turn * 2), lower = pick(bias, i / per_turn * 2 + 1);
          sums[i / per_turn][i % per_turn] = {upper, upper, lower, lower};
        }
        const auto peers = [&](int group) { return Peers(launch, group, groups[group].inbox); };
        if (step > 0) turn.each([&](int group, int) { peers(group).wait(step - 1); });
        multiply(weights, peers(turn.first).message(step - 1) + slice * (spans / slices), sums);
        if constexpr (overlays) ptx::bar_sync(mma_barrier, mma_threads);  // all have read h
        turn.each([&](int group, int i) {
          Floats<2 * row_tiles> one, other;
#pragma unroll
          for (int j = 0; j < 2 * row_tiles; ++j) {
            one[j] = pick(sums[j / 2][i], j % 2 * 2);
            other[j] = pick(sums[j / 2][i], j % 2 * 2 + 1);
          }
          float* const to = reinterpret_cast<float*>(groups[group].sums) + place;
          *reinterpret_cast<Floats<2 * row_tiles>*>(to) = one;
          *reinterpret_cast<Floats<2 * row_tiles>*>(to + sums_row * slots) = other;
          ptx::bar_arrive(handover_barrier(group), mma_threads + group_threads);
        });
      }
    }
  }

  static __device__ void run_cell_warps(const ForwardSweep& sweep, const SplitLaunch& launch,
                                        const Tile& tile, Group* groups, int group_count,
                                        Scale<format> scale) {
    const CellThread<shape> me{};
    if (me.group >= group_count) return;
    Group& group = groups[me.group];
    const Peers peers(launch, me.group, group.inbox);
    Cells cells(sweep, me.track(tile), scale, group.inputs, me.index);
    constexpr SplitGeometry split = shape;
    const unsigned in_piece =
        ptx::keep_in_register(me.span * sizeof(Span<operand>) + split.byte_in_span(me.sequence, me.unit));
    const int steps = tile.steps();
    with_cell<FastMath>(sweep.weights.cell, [&](auto cell) {
      cells.begin(cell, 0, cells.take_inputs(0));
      Cells::commit_loads();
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
        if (goes_on) peers.broadcast(step, me.index, in_piece, cells.passed_on(h));

        if (step > 0) peers.release(step - 1, me.index);
        cells.settle(step);
        cells.begin(cell, step + 1, cells.take_inputs(step + 1));
        Cells::commit_loads();
        if (goes_on) peers.deliver(step, me.index);
      }
    });
    cells.pad(steps);
  }
};

}  // namespace trainer::internal::cuda
