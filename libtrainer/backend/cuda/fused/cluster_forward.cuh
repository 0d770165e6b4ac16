#pragma once

#include <type_traits>

#include "fused/cells.cuh"
#include "fused/cluster_parts.cuh"

// The forward sweep of a cluster. In each turn, product warps multiply the block's weights by a group's whole
// h and hand the sums to the cell warps, which make the block's part of the next h and send it to every peer.
//
// No buffer needs a barrier that says it is free again. A step's h is complete only once every cell warp of
// the cluster has read that step's sums, which came after its block's product warps had read the h before.
namespace trainer::internal::cuda {

template <Cell cell, Format format, ClusterGeometry shape>
struct ClusterForward {
  using Arguments = ForwardSweep;
  static constexpr ClusterGeometry geometry = shape;
  static constexpr int padded = geometry.padded;
  static constexpr bool relayed = geometry.relayed;
  static constexpr int copies = geometry.copies();
  static constexpr int units = geometry.units();
  static constexpr int threads = geometry.threads();
  static constexpr int mail_bytes = group_size * padded * 2;
  static constexpr int relayed_bytes = mail_bytes;
  using Weights = Fragments<shape, geometry.forward_fragments()>;

  using State = std::uint16_t[padded / 8][group_size][8];
  using Sums =
      float4[2][group_size][units + 1];  // over each half of h; the 1 spreads the sequences over the banks
  struct DirectBuffers {
    State h[2];                                           // by the parity of the step that reads it
    std::uint16_t outgoing[2][units / 8][group_size][8];  // this block's part of that
    Sums sums;
  };
  struct RelayedBuffers {
    union {  // the weights leave no room for both
      State h[1];
      Sums sums;
    };
  };
  struct alignas(16) Group : std::conditional_t<relayed, RelayedBuffers, DirectBuffers> {
    Carry carries[threads];
    int lengths[group_size];
    ptx::Mailbox mailboxes[2];
  };
  struct Common {
    uint2 inputs[prefetch_depth][threads];
  };

  static __device__ void prepare(const ForwardSweep& sweep, const Tile& tile, Group* groups) {
    for (int i = threadIdx.x; i < tile.groups * group_size * padded; i += blockDim.x) {
      const int nth = i / padded;
      const Track<cell, format> track{tile.first + nth, static_cast<int>(blockIdx.z), i % padded};
      groups[nth / group_size].h[0][track.unit / 8][nth % group_size][track.unit % 8] =
          pack(track.read(sweep, sweep.h_0), 0, format);
    }
  }

  static __device__ int laps_that_send(const ForwardSweep&, const Tile& tile) { return tile.steps - 1; }

  static __device__ void collect(Group& group, int lap, const std::byte* mail) {
    ptx::collect(group.h, mail, mail_bytes, group.mailboxes[~lap & 1]);
  }

  static __device__ void run_products(const ForwardSweep& sweep, const Tile& tile, Group* groups,
                                      void* spare) {
    const Weights weights(sweep, spare);
    const int lane = threadIdx.x % 32;
    const int half = threadIdx.x / (threads / 2);
    const int unit = threadIdx.x % (threads / 2) / 4;
    for (Turn turn; turn.lap < tile.steps; turn.advance(tile.groups)) {
      Group& group = groups[turn.group];
      const int parity = turn.lap & 1;
      const ptx::Address h =
          ptx::address_of(&group.h[turn.lap & (copies - 1)][half * (padded / 16) + lane / 8][lane % 8]);
      if (turn.lap > 0) group.mailboxes[parity].wait((turn.lap - 1) / 2);

      float4 sums[2][2] = {};  // two chains for each tile, since a product must wait for the one before
#pragma unroll
      for (int k = 0; k < padded / 64; ++k) {
        const uint4 b = ptx::load_operands(h + 32 * group_size * 2 * k);
        ptx::multiply<format>(sums[0][0], weights[4 * k], b.x, b.y);
        ptx::multiply<format>(sums[1][0], weights[4 * k + 1], b.x, b.y);
        ptx::multiply<format>(sums[0][1], weights[4 * k + 2], b.z, b.w);
        ptx::multiply<format>(sums[1][1], weights[4 * k + 3], b.z, b.w);
      }
      const float4 low = sums[0][0] + sums[0][1];
      const float4 high = sums[1][0] + sums[1][1];
      if constexpr (relayed) ptx::wait_at(role_barrier, threads);  // all have read h
      group.sums[half][lane % 4 * 2][unit] = {low.x, low.z, high.x, high.z};
      group.sums[half][lane % 4 * 2 + 1][unit] = {low.y, low.w, high.y, high.w};
      ptx::arrive_at(barrier_of(turn.group), 2 * threads);
      if (turn.lap > 0 && threadIdx.x == 0) group.mailboxes[parity].expect(mail_bytes);
    }
  }

  /// Takes a cell thread's element of the next h to every block.
  struct Sender {
    static constexpr int sends = ceil_div(geometry.blocks(), 8);
    const CellThread<shape>& me;
    ptx::Address peers[sends];

    __device__ Sender(const Group* groups, const CellThread<shape>& thread) : me(thread) {
#pragma unroll
      for (int i = 0; i < sends && !relayed; ++i)
        peers[i] = ptx::offset_to_peer(groups, (blockIdx.x + me.column + 8 * i) % geometry.blocks());
    }

    __device__ void send(const Tile& tile, Group& group, Turn turn, std::uint16_t h) const {
      if constexpr (relayed) {
        auto& mail = *reinterpret_cast<State*>(tile.mail(turn.group, turn.lap, relayed_bytes));
        mail[blockIdx.x * (units / 8) + me.local_unit / 8][me.column][me.local_unit % 8] = h;
        ptx::arrive_at(courier_barrier_of(turn.group), threads + 32);
      } else {
        // The block's part of h is gathered first, so that a warp sends one run of bytes to one peer. That is
        // faster than scattered sends straight from registers, and than the copy engine.
        const int parity = ~turn.lap & 1;
        group.outgoing[parity][me.local_unit / 8][me.column][me.local_unit % 8] = h;
        const ptx::Address to = ptx::address_of(group.h[parity][blockIdx.x * (units / 8)]);
        const ptx::Address mailbox = ptx::address_of(&group.mailboxes[parity]);
        ptx::wait_at(role_barrier, threads);
        const uint4 words = reinterpret_cast<const uint4*>(group.outgoing[parity])[me.local_unit];
#pragma unroll
        for (int i = 0; i < sends; ++i) {
          if (me.column + 8 * i < geometry.blocks())
            ptx::send(to + 16 * me.local_unit + peers[i], words, mailbox + peers[i]);
        }
      }
    }
  };

  static __device__ void run_cells(const ForwardSweep& sweep, const Tile& tile, Group* groups,
                                   Common& common) {
    const CellThread<shape> me;
    const LoadedMask mask(sweep.mask);
    const auto track_of = [&](int group) { return me.template track<cell, format>(tile, groups, group); };
    Turn ahead;
    const auto fetch = [&](unsigned place) {
      const auto track = track_of(ahead.group);
      const uint2* input = static_cast<const uint2*>(sweep.gates) + track.index(sweep, ahead.lap);
      if (ahead.lap < track.length) ptx::prefetch(&common.inputs[place][me.index], input);
      ptx::close_prefetches();
      ahead.advance(tile.groups);
    };
    for (unsigned place = 0; place < prefetch_depth; ++place) fetch(place);
#pragma unroll 1
    for (int group = 0; group < tile.groups; ++group)
      groups[group].carries[me.index] = track_of(group).begin(sweep);
    const auto any = track_of(0);
    const float4 bias{any.bias(sweep, 0), any.bias(sweep, 1), any.bias(sweep, 2), any.bias(sweep, 3)};

    const Sender sender(groups, me);

    unsigned place = 0;
    for (Turn turn; turn.lap < tile.steps; turn.advance(tile.groups), place = (place + 1) % prefetch_depth) {
      Group& group = groups[turn.group];
      const auto track = track_of(turn.group);
      const bool real = turn.lap < track.length;
      const float kept = track.dropout(sweep, mask, turn.lap);
      const Carry before = group.carries[me.index];
      ptx::await_prefetches<prefetch_depth - 1>();
      float4 v = bias + load4({common.inputs[place], 0, format}, slots * me.index);

      ptx::wait_at(barrier_of(turn.group), 2 * threads);
      v = v + group.sums[0][me.column][me.local_unit] + group.sums[1][me.column][me.local_unit];
      Carry after = before;
      after.h = CellStep<cell, FastMath>::forward(v, after.memory);
      if (turn.lap < laps_that_send(sweep, tile)) sender.send(tile, group, turn, pack(after.h, 0, format));

      // The rest is off the critical path.
      if (real) group.carries[me.index] = after;
      track.record(sweep, turn.lap, v, before, after.h * kept);
      fetch(place);
    }
#pragma unroll 1
    for (int group = 0; group < tile.groups; ++group) {
      const auto track = track_of(group);
      track.end(sweep, groups[group].carries[me.index]);
#pragma unroll 1
      for (int step = tile.steps; step < sweep.rows.steps; ++step) track.record(sweep, step, {}, {}, 0);
    }
  }
};

}  // namespace trainer::internal::cuda
