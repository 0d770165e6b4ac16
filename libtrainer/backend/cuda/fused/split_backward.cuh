// The backward sweep of a layer that is split among blocks. For each group, in each step:
//
//   a share of dh from every block --cell warps--> gradients of the block's slots
//     --MMA warps--> the block's share of all of dh --> each span to the block that owns it
//
// The MMA warps have the same weights as forward, transposed. Gathering the slots' gradients in every block
// instead would move four times the bytes.
#pragma once

#include <type_traits>

#include "fused/backward_cells.cuh"
#include "fused/exchange.cuh"

namespace trainer::internal::cuda {

/// The 16 lanes that have sums of a span each send four units of two sequences, in one or two
/// pieces of 16 bytes. This is where a lane's first piece lies in the span; the second is 256 bytes on. The
/// exclusive or spreads a reader's sequences over the banks.
constexpr unsigned share_offset(unsigned lane) { return (lane ^ lane / 8 * 2) * 16; }

template <Format format, SplitGeometry shape>
struct SplitBackward {
  using Arguments = BackwardSweep;
  static constexpr SweepPass pass = SweepPass::backward;
  static constexpr SplitGeometry geometry = shape;
  static constexpr Format operand = operand_format(format);
  static constexpr bool in_cluster = geometry.in_cluster();
  static constexpr int width = geometry.width;
  static constexpr int blocks = geometry.blocks();
  static constexpr int per_turn = geometry.per_turn;
  static constexpr int own_spans = geometry.own_spans();
  static constexpr int group_threads = geometry.group_threads();
  static constexpr int warps = geometry.backward_warps();
  using Weights = Fragments<geometry.backward_fragments(), geometry.registers(pass).fragments,
                            geometry.mma_threads(), geometry.uses_wgmma()>;
  /// A message holds the receiver's spans from each block in turn.
  using Peers = Exchange<format, shape, Addressing::point_to_point>;
  using Cells = BackwardCells<format, width, geometry.prefetch_depth(format), group_threads>;

  /// The slots' gradients as B operands, 16 bytes for each pair of units of a sequence. For wgmma they are a
  /// core matrix for each pair, a ninth row apart to spread the banks. Otherwise a lane's are the operands of
  /// two MMAs.
  using Gradients = std::conditional_t<geometry.uses_wgmma(), Words<4>[geometry.units / 2][group_size + 1],
                                       Words<4>[2 * own_spans][32]>;

  /// In a cluster, a cell warp can have its shares while an MMA warp that sends it none still reads its
  /// gradients.
  static constexpr int copies = in_cluster ? 2 : 1;

  struct alignas(128) Group {
    typename Peers::Inbox inbox;
    Gradients gradients[copies];
    Scale<format> scales[copies][group_size];
    ScaleVote<format, group_size, own_spans, 1, span_units / width> vote;
    typename Cells::Storage inputs;
  };

  /// Each step has scales of its own.
  static __device__ Scale<format> prepare(const BackwardSweep&, const SplitLaunch&, const Tile&, Group*,
                                          int) {
    return {};
  }

  /// Message n holds what the n-th step from the end passes back. Step 0 passes something only to dh_0.
  static __device__ int count_messages(const BackwardSweep& sweep, const Tile& tile) {
    return tile.steps() - (sweep.dh_0 != nullptr ? 0 : 1);
  }

  /// The sums of `count` of a warp's pairs of spans, from `pair` on, for each group of a turn. The groups'
  /// gradients lie a Group apart.
  template <int count>
  static __device__ void multiply(const Weights& weights, int pair, const Gradients& gradients,
                                  float4 (&sums)[2 * count][per_turn]) {
    constexpr int per_pair = geometry.fragments_per_pair();
    if constexpr (geometry.uses_wgmma()) {
      const ptx::MatrixDescriptor b(gradients, sizeof(gradients[0]), sizeof(Group));
      ptx::wgmma_batch(sums, [&] {
#pragma unroll
        for (int i = 0; i < per_pair; ++i)
          weights.template wgmma<operand>(sums[i % 2], pair * per_pair + i,
                                          b.at(i / 2 * 2 * sizeof(gradients[0])));
      });
    } else {
      float4 odd[2] = {};  // an MMA must wait for the one before on the same sums, so there are always four
#pragma unroll
      for (int i = 0; i < per_pair; ++i) {
        const Words<2> b = part_of<2>(Words<4>(gradients[i / 4][threadIdx.x % 32]), i / 2 % 2);
#pragma unroll
        for (int j = 0; j < count; ++j) {
          ptx::mma<operand>(count == 1 && i / 2 % 2 == 1 ? odd[i % 2] : sums[2 * j + i % 2][0],
                            weights[(pair + j) * per_pair + i], b);
        }
      }
      if constexpr (count == 1) {
#pragma unroll
        for (int i = 0; i < 2; ++i) sums[i][0] = sums[i][0] + odd[i];
      }
    }
  }

  /// Sends a group's sums of the warp's i-th pair to their owners.
  static __device__ void send(const SplitLaunch& launch, Group* groups, int nth, int number, unsigned warp,
                              int i, float4 first, float4 second) {
    const unsigned lane = threadIdx.x % 32;
    const auto share = [&](int which, float4 sums) {
      sums = groups[nth].scales[number & (copies - 1)][lane % 4 * 2 + which].down(sums);
      return float4{Peers::spare_tag_bit(sums.x, true), sums.y, sums.z, sums.w};
    };
    const auto words = pack<format>(share(0, {first.x, first.z, second.x, second.z}),
                                    share(1, {first.y, first.w, second.y, second.w}));
    constexpr SplitGeometry split = shape;
    // A ring's pairs lie evenly, which spares it a register for each.
    const unsigned span = 2 * split.pair_of(blockIdx.x, warp, in_cluster ? i : 0) + lane / 16;
    const unsigned owner = span / own_spans + (in_cluster ? 0 : i * 2 * warps / own_spans);
    Peers(launch, nth, groups[nth].inbox)
        .send(number, owner, span % own_spans, share_offset(lane % 16), words);
  }

  /// Multiplies the gradients of a turn's groups, and sends the shares.
  static __device__ void take_turn(const SplitLaunch& launch, const Weights& weights, Group* groups,
                                   const Turn<per_turn>& turn, int number, int warp) {
    const auto has_pair = [&](int of_warp, int i) {
      return (i + 1) * warps <= geometry.pairs() || of_warp + i * warps < geometry.pairs();
    };
    const auto multiply_and_send = [&]<int at_once>(int pair) {
      float4 sums[2 * at_once][per_turn] = {};
      multiply<at_once>(weights, pair, groups[turn.first].gradients[number & (copies - 1)], sums);
      if (geometry.uses_wgmma() && !has_pair(warp, pair)) return;
      turn.each([&](int group, int g) {
#pragma unroll
        for (int i = 0; i < at_once; ++i)
          send(launch, groups, group, number, warp, pair + i, sums[2 * i][g], sums[2 * i + 1][g]);
      });
    };

    turn.each([](int group, int) { ptx::bar_sync(handover_barrier(group), 32 * warps + group_threads); });
    // Sending holds up the loads behind it, so mma.sync multiplies two pairs before either is sent.
    constexpr int max_at_once = geometry.uses_wgmma() ? 1 : 2;
    const int leader = geometry.uses_wgmma() ? warp / 4 * 4 : warp;  // a warpgroup multiplies as one
#pragma unroll
    for (int pair = 0; pair < geometry.pairs_per_warp(); pair += max_at_once) {
      if (pair + max_at_once <= geometry.pairs_per_warp() && has_pair(leader, pair + max_at_once - 1)) {
        multiply_and_send.template operator()<max_at_once>(pair);
      } else if (max_at_once > 1 && has_pair(leader, pair)) {
        multiply_and_send.template operator()<1>(pair);
      }
    }
    turn.each([&](int group, int) { Peers(launch, group, groups[group].inbox).sent(); });
  }

  static __device__ void run_mma_warps(const BackwardSweep& sweep, const SplitLaunch& launch,
                                       const Tile& tile, Group* groups, int group_count, Scale<format>,
                                       std::byte* spare) {
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp >= warps) return;
    const Weights weights(sweep, tile.direction * blocks + blockIdx.x, spare);
    const int messages = count_messages(sweep, tile);
    for (int number = 0; number < messages; ++number) {
#pragma unroll(geometry.unrolled_turns())
      for (int nth = 0; nth < geometry.max_groups() / per_turn; ++nth) {
        const Turn<per_turn> turn(nth, group_count);
        if (turn.count <= 0) break;
        take_turn(launch, weights, groups, turn, number, warp);
      }
    }
  }

  /// Waits for a message, and adds up this thread's shares.
  static __device__ Floats<width> receive(const Peers& peers, const CellThread<shape>& me, int number) {
    peers.deliver(number, me.index);
    peers.wait(number);
    const unsigned byte = (me.sequence % 2 * 4 + me.unit % 4) * size_of(format);
    const std::byte* mine = reinterpret_cast<const std::byte*>(peers.message(number) + me.span) +
                            share_offset(me.unit / 4 * 4 + me.sequence / 2) + byte / 16 * 256 + byte % 16;
    const auto share_from = [&](int block) {
      return *reinterpret_cast<const Packed<format, width>*>(mine + block * own_spans * sizeof(Span<format>));
    };
    Floats<width> dh{};
    if constexpr (format == Format::fp32) {
#pragma unroll
      for (int i = 0; i < blocks * width; ++i)
        dh[i % width] += unpack<format>(share_from(i / width), i % width);
    } else {
      // Times two identities on top of each other, a lane's four words give the sums of the first and third
      // and of the other two, in fp32. That is one instruction for sixteen.
      const unsigned lane = me.index % 32;
      const std::uint32_t identity = pack(lane % 4 * 2 == lane / 4, lane % 4 * 2 + 1 == lane / 4, format);
      constexpr int together = 8 / width;
      float4 sums[2] = {};
#pragma unroll
      for (int first = 0; first < blocks; first += together) {
        Packed<format, width> shares[together] = {};
#pragma unroll
        for (int i = 0; i < together; ++i) {
          if (first + i < blocks) shares[i] = share_from(first + i);
        }
        const auto word = [&](int i) { return shares[i / (width / 2)][i % (width / 2)]; };
        ptx::mma<format>(sums[first / together % 2], {word(0), word(1), word(2), word(3)},
                         {identity, identity});
      }
      const float4 sum = blocks > together ? sums[0] + sums[1] : sums[0];
#pragma unroll
      for (int j = 0; j < width; ++j) dh[j] = width == 4 ? pick(sum, j) : pick(sum, j) + pick(sum, j + 2);
    }
    return dh;
  }

  static __device__ void run_cell_warps(const BackwardSweep& sweep, const SplitLaunch& launch,
                                        const Tile& tile, Group* groups, int group_count, Scale<format>) {
    const CellThread<shape> me{};
    if (me.group >= group_count) return;
    Group& group = groups[me.group];
    const Peers peers(launch, me.group, group.inbox);
    const int steps = tile.steps();
    const int messages = count_messages(sweep, tile);
    Cells cells(sweep, me.track(tile), steps, group.inputs, me.index);
    const unsigned place = ptx::keep_in_register(  // of its first pair of units in Gradients
        geometry.uses_wgmma() ? (me.span * span_units + me.unit) / 2 * (group_size + 1) + me.sequence
                              : (2 * me.span + me.unit % 4 / 2) * 32 + me.sequence * 4 + me.unit / 4);
    with_cell<FastMath>(sweep.weights.cell, [&](auto cell) {
      for (int number = 0; number < steps; ++number) {
        const int step = steps - 1 - number;
        cells.finish(step + 1);
        const auto prepare = [&] {
          cells.prepare(cell, step, cells.take_inputs(step));
          cells.adjust(step);
          Cells::commit_loads();
        };
        // The slopes are best worked out while the shares are under way, unless polling needs their
        // registers.
        constexpr bool prepares_late = !in_cluster && geometry.moves_registers();
        if (!prepares_late) prepare();

        // From here to the barrier is the critical path.
        const Floats<width> dh = number > 0 ? receive(peers, me, number - 1) : Floats<width>{};
        if (prepares_late) prepare();
        cells.advance(cell, dh);
        group.vote.offer(me.sequence, me.span, cells.largest());
        if constexpr (format == Format::fp32) ptx::bar_sync(delivery_barrier(me.group), group_threads);
        const Scale<format> scale = group.vote.result(me.sequence);
        if (format == Format::fp32 && me.span + me.unit == 0)
          group.scales[number & (copies - 1)][me.sequence] = scale;
#pragma unroll
        for (int i = 0; i < width / 2; ++i)
          (&group.gradients[number & (copies - 1)][0][0])[place + i * std::extent_v<Gradients, 1>] =
              cells.operand(i, scale);
        if constexpr (geometry.uses_wgmma()) ptx::fence_proxy_async_shared();
        if (number < messages) ptx::bar_arrive(handover_barrier(me.group), 32 * warps + group_threads);

        if (number > 0) peers.release(number - 1, me.index);
      }
    });
    cells.finish(0);

    cells.end(messages == steps && steps > 0 ? receive(peers, me, steps - 1) : Floats<width>{});
    constexpr int per_warp = geometry.sequences_per_warp();
#pragma unroll
    for (int j = 0; j < width; ++j) {
      const float4 sum = sum_over_lanes<span_units / width, 32>(cells.bias_sum(j));
      if (me.sequence % per_warp == 0)
        cells.store_bias_part((tile.first + me.group * group_size + me.sequence) / per_warp, j, sum);
    }
  }
};

}  // namespace trainer::internal::cuda
