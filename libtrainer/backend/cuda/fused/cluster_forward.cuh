#pragma once

#include <type_traits>

#include "fused/cells.cuh"
#include "fused/cluster_parts.cuh"

// The forward sweep of a cluster. In each turn, MMA warps multiply the block's weights by a group's whole
// h and hand the sums to its team, which makes the block's spans of the next h and sends them to every peer.
//
// No buffer needs a barrier that says it is free again. A step's h is complete only once every cell warp of
// the cluster has read that step's sums, which came after its block's MMA warps had read the h before.
namespace trainer::internal::cuda {

template <Cell cell, Format format, ClusterGeometry shape>
struct ClusterForward {
  using Arguments = ForwardSweep;
  static constexpr ClusterGeometry geometry = shape;
  static constexpr bool relayed = geometry.relayed;
  static constexpr int width = geometry.width;
  static constexpr int own_spans = geometry.units() / span_units;
  static constexpr int spans = geometry.spans();
  static constexpr int blocks = geometry.blocks();
  static constexpr int copies = geometry.copies();
  static constexpr int depth = geometry.prefetch_depth();
  static constexpr int mma_threads = geometry.mma_threads();
  static constexpr int team = geometry.team_threads();
  static constexpr int exchange_bytes = spans * sizeof(Span);
  static constexpr int relayed_bytes = exchange_bytes;
  using Weights = Fragments<shape, geometry.forward_fragments()>;
  using Units = Track<cell>;  // a cell thread's first unit, with the others beside it

  /// Over each half of h. The 1 spreads the sequences over the banks.
  using Sums = float4[2][group_size][geometry.units() + 1];
  struct Apart {
    Span h[2][spans];  // by the parity of the step that reads it
    Sums sums;
  };
  struct Overlaid {  // the weights of a relayed cluster leave no room for both
    union {
      Span h[1][spans];
      Sums sums;
    };
  };
  struct alignas(16) Group : std::conditional_t<relayed, Overlaid, Apart> {
    Packed<8> inputs[depth][width / 2][team];
    float4 biases[geometry.units()];
    ptx::Mbarrier mbarriers[2];
  };

  static __device__ void prepare(const ForwardSweep& sweep, const Tile& tile, Group* groups) {
    constexpr int units = geometry.units();
    for (unsigned i = threadIdx.x; i < tile.groups * units * slots; i += ClusterGeometry::block_threads) {
      const Units unit{0, static_cast<int>(blockIdx.z),
                       static_cast<int>(blockIdx.x * units + i / slots % units)};
      reinterpret_cast<float*>(groups[i / (units * slots)].biases)[i % (units * slots)] =
          unit.bias(sweep, i % slots);
    }
    constexpr int words = spans * sizeof(Span) / 4;
    for (unsigned i = threadIdx.x; i < tile.groups * words; i += ClusterGeometry::block_threads) {
      const int nth = i / words, word = i % words;
      const Units two{tile.first + nth * group_size + word / 8 % 8, static_cast<int>(blockIdx.z),
                      word / 64 * span_units + word % 8 * 2};
      reinterpret_cast<std::uint32_t*>(groups[nth].h)[word] =
          pack(two.read(sweep, sweep.h_0), two.beside(1).read(sweep, sweep.h_0), format);
    }
  }

  static __device__ void run_mma_warps(const ForwardSweep& sweep, const Tiling&, const Tile& tile,
                                       Group* groups, void* spare) {
    const Weights weights(sweep, spare);
    const int lane = threadIdx.x % 32;
    const int half = threadIdx.x / (mma_threads / 2);
    const int row = threadIdx.x % (mma_threads / 2) / 4;
    const int steps = tile.steps();
    for (int lap = 0; lap < steps; ++lap) {
#pragma unroll(relayed ? 1 : geometry.teams())  // constant addresses, unless that would take registers
      for (int nth = 0; nth < geometry.teams(); ++nth) {
        if (nth >= tile.groups) break;
        Group& group = groups[nth];
        if (lap > 0) group.mbarriers[lap & 1].wait((lap - 1U) / 2);

        float4 sums[2][2] = {};  // two chains for each fragment, since a GEMM must wait for the one before
#pragma unroll
        for (int k = 0; k < spans / 2; ++k) {
          const uint2 b = group.h[lap & (copies - 1)][half * (spans / 2) + k][lane];
          ptx::mma<format>(sums[0][k % 2], weights[2 * k], b);
          ptx::mma<format>(sums[1][k % 2], weights[2 * k + 1], b);
        }
        const float4 low = sum_of(sums[0]), high = sum_of(sums[1]);
        if constexpr (relayed) ptx::wait_at(mma_barrier, mma_threads);  // all have read h
        group.sums[half][lane % 4 * 2][row] = {low.x, low.z, high.x, high.z};
        group.sums[half][lane % 4 * 2 + 1][row] = {low.y, low.w, high.y, high.w};
        ptx::arrive_at(barrier_of(nth), mma_threads + team);
      }
    }
  }

  /// Takes a cell warp's part of the next h to every block.
  static __device__ void send(const Tiling& tiling, Group& group, const CellThread<shape>& me, int lap,
                              Packed<width> h) {
    const int span = blockIdx.x * own_spans + me.span;
    ptx::Mbarrier& mbarrier = group.mbarriers[~lap & 1];
    if constexpr (relayed) {
      const Relay<relayed_bytes> relay(tiling, me.group);
      me.own(reinterpret_cast<Span*>(relay.mail(lap))[span]) = h;
      __syncwarp();
      if (me.index % 32 == 0) relay.announce();
      if (me.index == 0) {
        relay.await(lap, blocks * team / 32);
        ptx::collect(group.h, relay.mail(lap), exchange_bytes, mbarrier);
      }
      __syncwarp();
    } else {
      // Neither 16 bytes a lane nor the copy engine is faster than this.
#pragma unroll
      for (unsigned i = 1; i <= blocks; ++i)
        ptx::send(ptx::offset_to_peer(&group, (blockIdx.x + i) % blocks), &me.own(group.h[~lap & 1][span]), h,
                  mbarrier);
    }
  }

  /// Stores what a step starts from, for backward.
  static __device__ void keep(const ForwardSweep& sweep, const Units& units, int step, Floats<width> memory,
                              Floats<width> h) {
    if (sweep.memory == nullptr || units.sequence >= sweep.rows.batch) return;
    const unsigned at = units.index(sweep, step) / width;
    static_cast<Packed<width>*>(sweep.previous_h.data)[at] =
        step < units.length ? pack<format>(h) : Packed<width>{};
    if (step < units.length) reinterpret_cast<Floats<width>*>(sweep.memory)[at] = memory;
  }

  static __device__ void output(const ForwardSweep& sweep, const Units& units, int step, Floats<width> y,
                                bool aligned) {
    const unsigned at = units.row(sweep, step) * static_cast<unsigned>(sweep.y.stride) + units.feature(sweep);
    const bool wide = sweep.y.format == Format::fp32;
    if (aligned) {
      if (units.is_visible(sweep) && wide) static_cast<Floats<width>*>(sweep.y.data)[at / width] = y;
      if (units.is_visible(sweep) && !wide)
        static_cast<Packed<width>*>(sweep.y.data)[at / width] = pack<format>(y);
      return;
    }
#pragma unroll
    for (int j = 0; j < width; ++j) {
      if (units.beside(j).is_visible(sweep))
        store({sweep.y.data, 0, wide ? Format::fp32 : format}, at + j, y[j]);
    }
  }

  static __device__ void run_cell_warps(const ForwardSweep& sweep, const Tiling& tiling, const Tile& tile,
                                        Group* groups) {
    const CellThread<shape> me;
    if (me.group >= tile.groups) return;
    Group& group = groups[me.group];
    const Units units = me.template track<cell>(tile);
    const int steps = tile.steps();
    const auto slots_of = [&](int step) {
      return static_cast<Packed<8>*>(sweep.gates) + units.real_index(sweep, step) / 2;
    };
    const auto fetch = [&](int step) {
#pragma unroll
      for (int i = 0; i < width / 2; ++i) {
        if (step < units.length)
          ptx::prefetch(&group.inputs[step & (depth - 1)][i][me.index], slots_of(step) + i);
      }
      ptx::cp_async_commit();
    };
#pragma unroll 1
    for (int step = 0; step < depth; ++step) fetch(step);

    const LoadedMask mask(sweep.mask);
    const bool aligned =
        sweep.weights.hidden % 4 == 0 && is_aligned_for_four(sweep.y.data, sweep.y.stride, sweep.y.format);
    using Biases = const Vector<float4, width>;  // copied to registers where there is room
    std::conditional_t<relayed, Biases&, Biases> biases =
        reinterpret_cast<Biases&>(group.biases[me.span * span_units + me.unit]);
    Floats<width> memory, h;
#pragma unroll
    for (int j = 0; j < width; ++j) {
      const Carry first = units.beside(j).begin(sweep);
      memory[j] = first.memory;
      h[j] = first.h;
    }
    const auto end = [&] {
#pragma unroll
      for (int j = 0; j < width; ++j) units.beside(j).end(sweep, {memory[j], h[j]});
    };
    const int ends_after = sweep.h_n != nullptr || sweep.c_n != nullptr ? units.length : -1;
    if (ends_after == 0) end();

    float4 v[width];
    const auto take_inputs = [&](int step) {
      ptx::await_prefetches<depth - 1>();
#pragma unroll
      for (int j = 0; j < width; j += 2) {
        const Packed<8> inputs = group.inputs[step & (depth - 1)][j / 2][me.index];
        settle(v[j] = biases[j] + unpack<format>(inputs, 0));
        settle(v[j + 1] = biases[j + 1] + unpack<format>(inputs, 1));
      }
      fetch(step + depth);
    };
    take_inputs(0);

    for (int lap = 0; lap < steps; ++lap) {
      keep(sweep, units, lap, memory, h);

      // From here to the sending is the critical path.
      ptx::wait_at(barrier_of(me.group), mma_threads + team);
#pragma unroll
      for (int j = 0; j < width; ++j) {
        const int row = me.span * span_units + index_in_span(me.unit) + index_in_span(j);
        v[j] = v[j] + group.sums[0][me.sequence][row] + group.sums[1][me.sequence][row];
      }
#pragma unroll
      for (int j = 0; j < width; ++j) h[j] = CellStep<cell, FastMath>::forward(v[j], memory[j]);
      if (lap + 1 < steps) send(tiling, group, me, lap, pack<format>(h));

      if (lap > 0 && me.index == 0) group.mbarriers[lap & 1].expect(exchange_bytes);
      const bool real = lap < units.length;
#pragma unroll
      for (int j = 0; j < width; j += 2) {
        if (real && sweep.memory != nullptr) slots_of(lap)[j / 2] = pack<format>(v[j], v[j + 1]);
      }
      const Floats<width> y = units.dropped(sweep, mask, lap, h);
      output(sweep, units, lap, real ? y : Floats<width>{}, aligned);
      if (lap + 1 == ends_after) end();
      take_inputs(lap + 1);  // at the top of the loop, the compiler would move this past the wait
    }
#pragma unroll 1
    for (int step = steps; step < sweep.rows.steps; ++step) {
      keep(sweep, units, step, {}, {});
      output(sweep, units, step, {}, aligned);
    }
  }
};

}  // namespace trainer::internal::cuda
