#pragma once

#include "fused/cells.cuh"
#include "fused/cluster_parts.cuh"

// The forward sweep of a cluster. In each turn, product warps multiply the block's weights by a group's whole
// h and hand the sums to the cell warps, which make the block's part of the next h and send it to every peer.
//
// No buffer needs a barrier that says it is free again. A step's h is complete only once every cell warp of
// the cluster has read that step's sums, which came after its block's product warps had read the h before.
namespace trainer::internal::cuda {

template <Cell cell, Format format, int padded>
struct ClusterForward {
  using Arguments = ForwardSweep;
  static constexpr ClusterGeometry geometry{padded};
  static constexpr int units = geometry.units();
  static constexpr int threads = geometry.threads();
  static constexpr int mail_bytes = group_size * padded * 2;
  using Weights = Fragments<padded, geometry.forward_fragments()>;

  // The 8 and the 1 put the sequences in different banks.
  struct alignas(16) Group {
    std::uint16_t h[2][group_size][padded + 8];  // by the parity of the step that reads it
    float4 sums[2][group_size][units + 1];       // over each half of h
    float memory[threads];
    int lengths[group_size];
    ptx::Mailbox mailboxes[2];
  };
  struct Common {
    uint2 inputs[prefetch_depth][threads];
  };

  static __device__ void prepare(const ForwardSweep& sweep, const Tile& tile, Group* groups) {
    for (int i = threadIdx.x; i < tile.groups * group_size * padded; i += 2 * threads) {
      const int nth = i / padded;
      const Track<cell, format> track{tile.first + nth, static_cast<int>(blockIdx.z), i % padded};
      groups[nth / group_size].h[0][nth % group_size][track.unit] =
          pack(track.read(sweep, sweep.h_0), 0, format);
    }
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
      const ptx::Address h = ptx::address_of(&group.h[parity][lane % 8][half * (padded / 2) + lane / 8 * 8]);
      if (turn.lap > 0) group.mailboxes[parity].wait((turn.lap - 1) / 2);

      float4 sums[2][2] = {};  // two chains for each tile, since a product must wait for the one before
#pragma unroll
      for (int k = 0; k < padded / 64; ++k) {
        const uint4 b = ptx::load_operands(h + 64 * k);
        ptx::multiply<format>(sums[0][0], weights[4 * k], b.x, b.y);
        ptx::multiply<format>(sums[1][0], weights[4 * k + 1], b.x, b.y);
        ptx::multiply<format>(sums[0][1], weights[4 * k + 2], b.z, b.w);
        ptx::multiply<format>(sums[1][1], weights[4 * k + 3], b.z, b.w);
      }
      const float4 low = sums[0][0] + sums[0][1];
      const float4 high = sums[1][0] + sums[1][1];
      group.sums[half][lane % 4 * 2][unit] = {low.x, low.z, high.x, high.z};
      group.sums[half][lane % 4 * 2 + 1][unit] = {low.y, low.w, high.y, high.w};
      ptx::arrive_at(1 + turn.group, 2 * threads);
      if (turn.lap > 0 && threadIdx.x == 0) group.mailboxes[parity].expect(mail_bytes);
    }
  }

  static __device__ void run_cells(const ForwardSweep& sweep, const Tile& tile, Group* groups,
                                   Common& common) {
    const CellThread<padded> me;
    const auto track_of = [&](int group) { return me.template track<cell, format>(tile, groups, group); };
    Turn ahead;
    const auto fetch = [&](int place) {
      if (const auto track = track_of(ahead.group); ahead.lap < track.length) {
        ptx::prefetch(&common.inputs[place][me.index],
                      static_cast<const uint2*>(sweep.gates) + track.index(sweep, ahead.lap));
      }
      ptx::close_prefetches();
      ahead.advance(tile.groups);
    };
    for (int place = 0; place < prefetch_depth; ++place) fetch(place);
    for (int group = 0; group < tile.groups; ++group)
      groups[group].memory[me.index] = track_of(group).begin(sweep);
    const auto any = track_of(0);
    const float4 bias{any.bias(sweep, 0), any.bias(sweep, 1), any.bias(sweep, 2), any.bias(sweep, 3)};

    // A warp's h is four runs of eight units. Each lane sends one run, to one peer in eight.
    const int lane = me.index % 32;
    const int run = me.index - lane + lane % 4 * 8;
    constexpr int sends = ceil_div(geometry.blocks(), 8);
    ptx::Address peers[sends];
#pragma unroll
    for (int i = 0; i < sends; ++i)
      peers[i] = ptx::offset_to_peer(groups, (blockIdx.x + lane / 4 + 8 * i) % geometry.blocks());

    int place = 0;
    for (Turn turn; turn.lap < tile.steps; turn.advance(tile.groups), place = (place + 1) % prefetch_depth) {
      Group& group = groups[turn.group];
      const auto track = track_of(turn.group);
      const bool real = turn.lap < track.length;
      const int parity = ~turn.lap & 1;
      const ptx::Address to =
          ptx::address_of(&group.h[parity][run / units][blockIdx.x * units + run % units]);
      const ptx::Address mailbox = ptx::address_of(&group.mailboxes[parity]);
      ptx::await_prefetches<prefetch_depth - 1>();
      float4 v = real ? bias + load4({common.inputs[place], 0, format}, slots * me.index) : float4{};
      const float before = group.memory[me.index];
      float memory = before;

      ptx::wait_at(1 + turn.group, 2 * threads);
      v = v + group.sums[0][me.column][me.local_unit] + group.sums[1][me.column][me.local_unit];
      const float h = CellStep<cell, FastMath>::forward(v, memory);
      const std::uint32_t pair = pack(h, __shfl_down_sync(~0U, h, 1), format);
      const auto word = [&](int i) { return __shfl_sync(~0U, pair, lane % 4 * 8 + 2 * i); };
      const uint4 words{word(0), word(1), word(2), word(3)};
#pragma unroll
      for (int i = 0; i < sends; ++i) {
        if (turn.lap + 1 < tile.steps && lane / 4 + 8 * i < geometry.blocks())
          ptx::send(to + peers[i], words, mailbox + peers[i]);
      }

      // The rest is off the critical path.
      if (real) {
        group.memory[me.index] = memory;
        track.record(sweep, turn.lap, v, before, h);
      } else {
        track.record_padding(sweep, turn.lap);
      }
      fetch(place);
    }
    for (int group = 0; group < tile.groups; ++group) {
      const auto track = track_of(group);
      track.write(sweep, sweep.c_n, groups[group].memory[me.index]);
      for (int step = tile.steps; step < sweep.rows.steps; ++step) track.record_padding(sweep, step);
    }
  }
};

}  // namespace trainer::internal::cuda
