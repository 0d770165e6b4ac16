// The backward sweep of a layer that is split among blocks. For each group, in each step:
//
//   a share of dh from every block --cell warps--> gradients of the block's slots
//     --MMA warps--> the block's share of all of dh --> each span to the block that owns it
//
// The MMA warps have the same weights as forward, transposed. Gathering the slots' gradients in every block
// instead would move four times the bytes.
#pragma once

#include "fused/backward_cells.cuh"
#include "fused/exchange.cuh"

namespace trainer::internal::cuda {

template <Format format, SplitGeometry shape>
struct SplitBackward {
  using Arguments = BackwardSweep;
  static constexpr SplitGeometry geometry = shape;
  static constexpr bool in_cluster = geometry.transport() == Transport::cluster;
  static constexpr int width = geometry.width;
  static constexpr int blocks = geometry.blocks();
  static constexpr int per_turn = geometry.groups_per_turn();
  static constexpr int own_spans = geometry.own_spans();
  static constexpr int group_threads = geometry.group_threads();
  static constexpr int warps = geometry.backward_warps();
  using Weights =
      Fragments<geometry.backward_fragments(), geometry.max_register_fragments(), geometry.mma_threads()>;
  /// A message holds the receiver's spans from each block in turn.
  using Peers = Exchange<format, shape, Addressing::point_to_point>;
  using Cells = BackwardCells<format, width, geometry.prefetch_depth(), group_threads>;

  struct alignas(128) Group {
    typename Peers::Inbox inbox;
    /// By lane, the B operands of two MMAs, which are the slots of a unit each. There are two, since a cell
    /// warp can have its shares while an MMA warp that sends it none still reads.
    Packed<8> gradients[2][2 * own_spans][32];
    typename Cells::Storage inputs;
  };

  static __device__ void prepare(const BackwardSweep&, const SplitLaunch&, const Tile&, Group*, int) {}

  /// Message n holds what the n-th step from the end passes back. Step 0 passes something only to dh_0.
  static __device__ int count_messages(const BackwardSweep& sweep, const Tile& tile) {
    return tile.steps() - (sweep.dh_0 != nullptr ? 0 : 1);
  }

  /// Sends an MMA warp's sums of its i-th pair to their owners.
  static __device__ void send(const Peers& peers, int number, unsigned warp, int i, float4 first,
                              float4 second) {
    const unsigned lane = threadIdx.x % 32;
    const bool is_tagged = lane / 4 % 2 == 0;  // its upper rows become the first of four numbers
    const auto spared = [&](float4 v) {
      return float4{Peers::spare_tag_bit(v.x, is_tagged), Peers::spare_tag_bit(v.y, is_tagged), v.z, v.w};
    };
    Packed<8> words = pack<format>(spared(first), spared(second));
#pragma unroll
    for (int j = 0; j < 4; ++j) words[j] = ptx::movmatrix(words[j]);  // now eight units of one sequence
    constexpr SplitGeometry split = shape;
    // A ring's pairs lie evenly, which spares it a register for each.
    const unsigned span = 2 * split.pair_of(blockIdx.x, warp, in_cluster ? i : 0) + lane % 4 / 2;
    const unsigned owner = span / own_spans + (in_cluster ? 0 : i * 2 * warps / own_spans);
    const unsigned offset = (blockIdx.x * own_spans + span % own_spans) * sizeof(Span);
    peers.send(number, owner, offset + (lane / 4 * 2 + lane % 2) * sizeof(words), words);
  }

  /// Multiplies the gradients of `count` groups from `first` on, and sends the shares.
  static __device__ void take_turn(const SplitLaunch& launch, const Weights& weights, Group* groups,
                                   int first, int count, int number, int warp) {
    constexpr int pairs = geometry.pairs_per_warp();
    constexpr bool evenly = geometry.pairs() % warps == 0;
    const auto each_group = [&](auto work) {
#pragma unroll
      for (int g = 0; g < per_turn; ++g) {
        if (g == 0 || g < count) work(g, Peers(launch, first + g, groups[first + g].inbox));
      }
    };
    each_group(
        [&](int g, const Peers&) { ptx::bar_sync(handover_barrier(first + g), 32 * warps + group_threads); });
    const auto multiply = [&]<int at_once>(int pair) {
      constexpr int chains =
          2 / at_once / per_turn;  // for each span, since an MMA must wait for the one before
      float4 sums[per_turn][at_once][2][chains] = {};
#pragma unroll
      for (int k = 0; k < 2 * own_spans; ++k) {
        Packed<8> b[per_turn];
#pragma unroll
        for (int g = 0; g < per_turn; ++g)  // with too few groups, the first one is multiplied again
          b[g] = groups[g < count ? first + g : first].gradients[number & 1][k][threadIdx.x % 32];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
#pragma unroll
          for (int i = 0; i < at_once; ++i) {
            const uint4 a = weights[(pair + i) * geometry.fragments_per_pair() + 4 * k + j];
#pragma unroll
            for (int g = 0; g < per_turn; ++g)
              ptx::mma<format>(sums[g][i][j % 2][j / 2 % chains], a, {b[g][j / 2 * 2], b[g][j / 2 * 2 + 1]});
          }
        }
      }
      each_group([&](int g, const Peers& peers) {
#pragma unroll
        for (int i = 0; i < at_once; ++i)
          send(peers, number, warp, pair + i, sum_of(sums[g][i][0]), sum_of(sums[g][i][1]));
      });
    };
    // Sending holds up the loads behind it, so two pairs, or two groups, are multiplied before either is
    // sent.
    constexpr int max_at_once = 2 / per_turn;
    const auto has = [&](int pair) {
      return pair + 1 < pairs || (pair < pairs && (evenly || warp + pair * warps < geometry.pairs()));
    };
#pragma unroll
    for (int pair = 0; pair < pairs; pair += max_at_once) {
      if (has(pair + max_at_once - 1)) {
        multiply.template operator()<max_at_once>(pair);
      } else if (has(pair)) {
        multiply.template operator()<1>(pair);
      }
    }
    each_group([](int, const Peers& peers) { peers.sent(); });
  }

  static __device__ void run_mma_warps(const BackwardSweep& sweep, const SplitLaunch& launch,
                                       const Tile& tile, Group* groups, int group_count, void* spare) {
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp >= warps) return;
    const Weights weights(sweep, tile.direction * blocks + blockIdx.x, spare);
    const int messages = count_messages(sweep, tile);
    for (int number = 0; number < messages; ++number) {
#pragma unroll(in_cluster ? geometry.max_groups() \
                          : 1)  // constant addresses, unless that would take registers
      for (int first = 0; first < geometry.max_groups(); first += per_turn) {
        if (first >= group_count) break;
        take_turn(launch, weights, groups, first, min(per_turn, group_count - first), number, warp);
      }
    }
  }

  /// Waits for a message, and adds up this thread's shares.
  static __device__ Floats<width> receive(const Peers& peers, const CellThread<shape>& me, int number) {
    // Times two identities on top of each other, a lane's four words give the sums of the first and third and
    // of the other two, in fp32. That is one instruction for sixteen.
    const unsigned lane = me.index % 32;
    const std::uint32_t identity = pack(lane % 4 * 2 == lane / 4, lane % 4 * 2 + 1 == lane / 4, format);
    constexpr int together = 8 / width;
    float4 sums[2] = {};
    peers.deliver(number, me.index);
    peers.wait(number);
    const Span* from_blocks = peers.message(number) + me.span;
#pragma unroll
    for (int first = 0; first < blocks; first += together) {
      Packed<width> shares[together] = {};
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (first + i < blocks) shares[i] = me.own(from_blocks[(first + i) * own_spans]);
      }
      const auto word = [&](int i) { return shares[i / (width / 2)][i % (width / 2)]; };
      ptx::mma<format>(sums[first / together % 2], {word(0), word(1), word(2), word(3)},
                       {identity, identity});
    }
    const float4 sum = blocks > together ? sums[0] + sums[1] : sums[0];
    Floats<width> dh;
#pragma unroll
    for (int j = 0; j < width; ++j) dh[j] = width == 4 ? pick(sum, j) : pick(sum, j) + pick(sum, j + 2);
    return dh;
  }

  static __device__ void run_cell_warps(const BackwardSweep& sweep, const SplitLaunch& launch,
                                        const Tile& tile, Group* groups, int group_count) {
    const CellThread<shape> me;
    if (me.group >= group_count) return;
    Group& group = groups[me.group];
    const Peers peers(launch, me.group, group.inbox);
    const int steps = tile.steps();
    const int messages = count_messages(sweep, tile);
    Cells cells(sweep, me.track(tile), steps, group.inputs, me.index);
    with_cell<FastMath>(sweep.weights.cell, [&](auto cell) {
      for (int number = 0; number < steps; ++number) {
        const int step = steps - 1 - number;
        // The slopes are best worked out while the shares are under way, unless polling needs their
        // registers.
        constexpr bool prepares_late = !in_cluster && geometry.moves_registers();
        if (!prepares_late) cells.prepare(cell, step);

        // From here to the barrier is the critical path.
        const Floats<width> dh = number > 0 ? receive(peers, me, number - 1) : Floats<width>{};
        if (prepares_late) cells.prepare(cell, step);
        const auto gradients = cells.advance(cell, dh);
#pragma unroll
        for (int i = 0; i < width / 2; ++i) {
          group.gradients[number & 1][2 * me.span + me.unit % 4 / 2 + i][me.sequence * 4 + me.unit / 4] =
              gradients[i];
        }
        if (number < messages) ptx::bar_arrive(handover_barrier(me.group), 32 * warps + group_threads);

        if (number > 0) peers.release(number - 1, me.index);
        cells.finish(step);
      }
    });

    cells.end(messages == steps && steps > 0 ? receive(peers, me, steps - 1) : Floats<width>{});
    constexpr int per_warp = geometry.sequences_per_warp();
#pragma unroll
    for (int j = 0; j < width; ++j) {
      const float4 sum = sum_over_lanes<span_units / width, 32>(cells.bias_sum(j));
      if (me.sequence % per_warp == 0)
        cells.bias_part((tile.first + me.group * group_size + me.sequence) / per_warp, j) = sum;
    }
  }
};

}  // namespace trainer::internal::cuda
