#pragma once

#include "fused/cells.cuh"
#include "fused/cluster_parts.cuh"

// The backward sweep of a cluster. In each turn, a group's team makes the gradients of the block's slots, and
// MMA warps multiply those by the same weights as forward, transposed. That gives the block's share of
// the gradient of all of h, and each peer is sent its spans of it. Gathering the slots' gradients in every
// block instead would move four times the bytes.
//
// Shares alternate between two buffers. Lap n + 2 can't write to one before lap n + 1 has passed the barrier
// of the block that reads it, and by then that block is done with lap n. The slots' gradients do the same.
namespace trainer::internal::cuda {

template <Cell cell, Format format, ClusterGeometry shape>
struct ClusterBackward {
  using Arguments = BackwardSweep;
  static constexpr ClusterGeometry geometry = shape;
  static constexpr bool relayed = geometry.relayed;
  static constexpr int padded = geometry.padded;
  static constexpr int blocks = geometry.blocks();
  static constexpr int copies = geometry.copies();
  static constexpr int depth = geometry.prefetch_depth();
  static constexpr int width = geometry.width;
  static constexpr int team = geometry.team_threads();
  static constexpr int warps = std::min(geometry.mma_warps(), geometry.pairs());  // that have work
  static constexpr int own_spans = geometry.units() / span_units;
  static constexpr int exchange_bytes = geometry.spans() * sizeof(Span);
  static constexpr int relayed_bytes = blocks * exchange_bytes;
  using Weights = Fragments<shape, geometry.backward_fragments()>;
  using Units = Track<cell>;               // a cell thread's first unit, with the others beside it
  using Shares = Span[blocks][own_spans];  // by sender

  struct Inputs {
    Packed<8> activations[width / 2][team];
    Floats<width> before[team];
    Floats<width> dy[team];
  };
  struct alignas(16) Group {
    Shares shares[copies];
    /// By lane, the operands of two GEMMs, which are the slots of a unit each.
    Packed<8> dslots[copies][2 * own_spans][32];
    Inputs inputs[depth];
    ptx::Mbarrier mbarriers[2];
  };

  static __device__ void prepare(const BackwardSweep&, const Tile&, Group*) {}

  // Step 0 has something to pass back only to dh_0.
  static __device__ int laps_that_send(const BackwardSweep& sweep, const Tile& tile) {
    return tile.steps() - (sweep.dh_0 != nullptr ? 0 : 1);
  }

  /// Takes an MMA warp's share of its i-th pair to the owners. A lane has eight units of one sequence.
  static __device__ void send(const Tiling& tiling, Group* groups, int nth, int lap, unsigned warp, int i,
                              Packed<8> words) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned span =
        2 * ClusterGeometry{padded, width, relayed}.pair_of(blockIdx.x, warp, relayed ? 0 : i) + lane % 4 / 2;
    const unsigned place = lane / 4 * 4 + lane % 2 * 2;
    if constexpr (relayed) {  // its pairs lie evenly, which spares it a register for each
      auto* by_owner = reinterpret_cast<Shares*>(Relay<relayed_bytes>(tiling, nth).mail(lap));
      reinterpret_cast<Packed<8>&>(
          by_owner[span / own_spans + i * warps][blockIdx.x][span % own_spans][place]) = words;
    } else {
      ptx::send(ptx::offset_to_peer(groups, span / own_spans),
                &groups[nth].shares[lap & 1][blockIdx.x][span % own_spans][place], words,
                groups[nth].mbarriers[lap & 1]);
    }
  }

  static __device__ void run_mma_warps(const BackwardSweep& sweep, const Tiling& tiling, const Tile& tile,
                                       Group* groups, void* spare) {
    constexpr int pairs = geometry.pairs_per_warp();
    constexpr bool evenly = geometry.pairs() % warps == 0;
    // Sending holds up the loads behind it, so two pairs are multiplied before either is sent.
    constexpr int at_once = evenly && pairs % 2 == 0 ? 2 : 1;
    constexpr int chains = 2 / at_once;  // for each span, since a GEMM must wait for the one before
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp >= warps) return;
    const Weights weights(sweep, spare);
    const int laps = laps_that_send(sweep, tile);
    for (int lap = 0; lap < laps; ++lap) {
#pragma unroll(relayed ? 1 : geometry.teams())  // constant addresses, unless that would take registers
      for (int nth = 0; nth < geometry.teams(); ++nth) {
        if (nth >= tile.groups) break;
        ptx::wait_at(barrier_of(nth), 32 * warps + team);
#pragma unroll
        for (int first = 0; first < pairs; first += at_once) {
          if (!evenly && warp + first * warps >= geometry.pairs()) break;
          float4 sums[at_once][2][chains] = {};
#pragma unroll
          for (int k = 0; k < 2 * own_spans; ++k) {
            const Packed<8> b = groups[nth].dslots[lap & (copies - 1)][k][threadIdx.x % 32];
#pragma unroll
            for (int j = 0; j < 4; ++j) {
#pragma unroll
              for (int i = 0; i < at_once; ++i) {
                ptx::mma<format>(sums[i][j % 2][j / 2 % chains],
                                 weights[(first + i) * geometry.fragments_per_pair() + 4 * k + j],
                                 {b[j / 2 * 2], b[j / 2 * 2 + 1]});
              }
            }
          }
#pragma unroll
          for (int i = 0; i < at_once; ++i) {
            Packed<8> words = pack<format>(sum_of(sums[i][0]), sum_of(sums[i][1]));
#pragma unroll
            for (int j = 0; j < 4; ++j) words[j] = ptx::transpose(words[j]);
            send(tiling, groups, nth, lap, warp, first + i, words);
          }
          // Or the operands would be kept for the next pairs, in spilled registers.
          if constexpr (relayed) __syncwarp();
        }
        if constexpr (relayed) ptx::arrive_at(mail_barrier_of(nth), 32 * warps + 32);
      }
    }
  }

  /// Waits for the shares that a lap sent, and adds this thread's to `dh`.
  static __device__ void receive(const Tiling& tiling, Group& group, const CellThread<shape>& me, int lap,
                                 Floats<width>& dh) {
    ptx::Mbarrier& mbarrier = group.mbarriers[lap & 1];
    const unsigned lane = me.index % 32;
    if (relayed && me.index < 32) {
      const Relay<relayed_bytes> relay(tiling, me.group);
      ptx::wait_at(mail_barrier_of(me.group), 32 * warps + 32);
      if (lane == 0) {
        relay.announce();
        relay.await(lap, blocks);
        ptx::collect(group.shares, relay.mail(lap) + blockIdx.x * exchange_bytes, exchange_bytes, mbarrier);
      }
      __syncwarp();
    }
    // Times two identities on top of each other, a lane's four words give the sums of the first and third and
    // of the other two, in fp32. That is one instruction for sixteen.
    const std::uint32_t identity = pack(lane % 4 * 2 == lane / 4, lane % 4 * 2 + 1 == lane / 4, format);
    constexpr int together = 8 / width;
    float4 sums[2] = {{dh[0], dh[1], width == 4 ? dh[width - 2] : 0, width == 4 ? dh[width - 1] : 0}, {}};
    mbarrier.wait(lap / 2);
#pragma unroll
    for (int first = 0; first < blocks; first += together) {
      Packed<width> shares[together] = {};
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (first + i < blocks) shares[i] = me.own(group.shares[lap & (copies - 1)][first + i][me.span]);
      }
      const auto word = [&](int i) { return shares[i / (width / 2)][i % (width / 2)]; };
      ptx::mma<format>(sums[first / together % 2], {word(0), word(1), word(2), word(3)},
                       {identity, identity});
    }
    const float4 sum = blocks > together ? sums[0] + sums[1] : sums[0];
#pragma unroll
    for (int j = 0; j < width; ++j) dh[j] = width == 4 ? pick(sum, j) : pick(sum, j) + pick(sum, j + 2);
  }

  static __device__ void run_cell_warps(const BackwardSweep& sweep, const Tiling& tiling, const Tile& tile,
                                        Group* groups) {
    using Step = CellStep<cell, FastMath>;
    const CellThread<shape> me;
    if (me.group >= tile.groups) return;
    Group& group = groups[me.group];
    const Units units = me.template track<cell>(tile);
    const int steps = tile.steps();
    const auto slots_of = [&](int step) {
      return static_cast<Packed<8>*>(sweep.gates) + units.real_index(sweep, step) / 2;
    };
    const bool aligned =
        sweep.weights.hidden % 4 == 0 && is_aligned_for_four(sweep.dy, sweep.dy_stride, Format::fp32);
    const auto fetch = [&](int lap) {
      const int step = steps - 1 - lap;
      Inputs& to = group.inputs[lap & (depth - 1)];
      if (step >= 0 && step < units.length) {
#pragma unroll
        for (int i = 0; i < width / 2; ++i) ptx::prefetch(&to.activations[i][me.index], slots_of(step) + i);
        ptx::prefetch(&to.before[me.index],
                      reinterpret_cast<const Floats<width>*>(sweep.memory + units.real_index(sweep, step)));
        if (aligned) {
          if (units.is_visible(sweep))
            ptx::prefetch(&to.dy[me.index], reinterpret_cast<const Floats<width>*>(units.dy(sweep, step)));
        } else {
#pragma unroll
          for (int j = 0; j < width; ++j) {
            if (units.beside(j).is_visible(sweep))
              ptx::prefetch(&to.dy[me.index][j], units.dy(sweep, step) + j);
          }
        }
      }
      ptx::cp_async_commit();
    };
    for (Inputs& inputs : group.inputs) inputs.dy[me.index] = {};  // for the units beyond `hidden`
#pragma unroll 1
    for (int lap = 0; lap < depth; ++lap) fetch(lap);

    const LoadedMask mask(sweep.mask);
    const int sending = laps_that_send(sweep, tile);
    float4 bias_sums[width] = {};
    Floats<width> dmemory;
#pragma unroll
    for (int j = 0; j < width; ++j) dmemory[j] = units.beside(j).read(sweep, sweep.dc_n);

    for (int lap = 0; lap < steps; ++lap) {
      const int step = steps - 1 - lap;
      const bool real = step < units.length;
      ptx::await_prefetches<depth - 1>();
      const Inputs& inputs = group.inputs[lap & (depth - 1)];
      const Floats<width> before = inputs.before[me.index];
      Packed<8> words[width / 2];
#pragma unroll
      for (int i = 0; i < width / 2; ++i) words[i] = inputs.activations[i][me.index];
      Floats<width> dh = units.dropped(sweep, mask, step, inputs.dy[me.index]);
      if (step + 1 == units.length && sweep.dh_n != nullptr) {
#pragma unroll
        for (int j = 0; j < width; ++j) dh[j] += units.beside(j).read(sweep, sweep.dh_n);
      }
      Slopes slopes[width];
#pragma unroll
      for (int j = 0; j < width; ++j) {
        slopes[j] = Step::slopes(unpack<format>(words[j / 2], j % 2), before[j]);
        settle(slopes[j].of_slots);
        settle(slopes[j].memory_from_h);
      }
      fetch(lap + depth);

      // From here to the barrier is the critical path.
      if (lap > 0) receive(tiling, group, me, lap - 1, dh);
      float4 gradients[width] = {};  // nothing flows before a sequence's last step
      if (real) {
#pragma unroll
        for (int j = 0; j < width; ++j) gradients[j] = Step::backward(slopes[j], dh[j], dmemory[j]);
      }
#pragma unroll
      for (int i = 0; i < width / 2; ++i) {
        words[i] = pack<format>(gradients[2 * i], gradients[2 * i + 1]);
        group.dslots[lap & (copies - 1)][2 * me.span + me.unit % 4 / 2 + i][me.sequence * 4 + me.unit / 4] =
            words[i];
      }
      if (lap < sending) ptx::arrive_at(barrier_of(me.group), 32 * warps + team);

      if (lap > 0 && me.index == 0) group.mbarriers[~lap & 1].expect(exchange_bytes);
#pragma unroll
      for (int i = 0; i < width / 2; ++i) {
        if (real) slots_of(step)[i] = words[i];
      }
#pragma unroll
      for (int j = 0; j < width; ++j) bias_sums[j] = bias_sums[j] + gradients[j];
    }

    Floats<width> dh{};
    if (sending == steps && sending > 0) receive(tiling, group, me, sending - 1, dh);
    const std::int64_t part =
        (tile.first + me.group * group_size + me.sequence) / geometry.sequences_per_warp();
#pragma unroll
    for (int j = 0; j < width; ++j) {
      const Units unit = units.beside(j);
      unit.end(sweep, dh[j], {dmemory[j], unit.read(sweep, sweep.dh_n)});
      float4 sum = bias_sums[j];
#pragma unroll
      for (int lanes = span_units / width; lanes < 32; lanes *= 2) {
        const auto other = [&](float value) { return __shfl_xor_sync(~0U, value, lanes); };
        sum = sum + float4{other(sum.x), other(sum.y), other(sum.z), other(sum.w)};
      }
      if (me.sequence % geometry.sequences_per_warp() == 0)
        reinterpret_cast<float4*>(sweep.bias_sums)[(part * gridDim.z + blockIdx.z) * padded + unit.unit] =
            sum;
    }
  }
};

}  // namespace trainer::internal::cuda
