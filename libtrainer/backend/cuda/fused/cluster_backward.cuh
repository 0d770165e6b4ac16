#pragma once

#include "fused/cells.cuh"
#include "fused/cluster_parts.cuh"

// The backward sweep of a cluster. In each turn, cell warps make the gradients of the block's slots, and
// product warps multiply those by the same weights as forward, transposed. That gives the block's share of
// the gradient of all of h, and each peer is sent its units of it. Gathering the slots' gradients in every
// block instead would move four times the bytes.
//
// Both kinds of buffer alternate. Lap n + 2 can't write to one before lap n + 1 has passed the barrier of
// the block that reads it, and by then that block is done with lap n.
namespace trainer::internal::cuda {

template <Cell cell, Format format, int padded>
struct ClusterBackward {
  using Arguments = BackwardSweep;
  static constexpr ClusterGeometry geometry{padded};
  static constexpr int units = geometry.units();
  static constexpr int threads = geometry.threads();
  static constexpr int blocks = geometry.blocks();
  static constexpr int mail_bytes = group_size * padded * 2;
  using Weights = Fragments<padded, geometry.backward_fragments()>;

  struct alignas(16) Group {
    std::uint32_t shares[2][blocks][group_size / 2][units];  // a word holds two sequences
    uint2 dslots[2][group_size][units + 2];                  // the 2 puts the sequences in different banks
    Carry carries[threads];
    int lengths[group_size];
    ptx::Mailbox mailboxes[2];
  };
  struct Common {
    uint2 activations[prefetch_depth][threads];
    float before[prefetch_depth][threads];
    float dy[prefetch_depth][threads];
  };

  static __device__ void prepare(const BackwardSweep&, const Tile&, Group*) {}

  // Step 0 has something to pass back only to dh_0.
  static __device__ int laps_that_send(const BackwardSweep& sweep, const Tile& tile) {
    return sweep.dh_0 != nullptr ? tile.steps : tile.steps - 1;
  }

  static __device__ void run_products(const BackwardSweep& sweep, const Tile& tile, Group* groups,
                                      void* spare) {
    constexpr int tiles = geometry.tiles_per_warp();
    constexpr int chains = tiles <= 2 ? 2 : 1;  // a product must wait for the one before in its chain
    const Weights weights(sweep, spare);
    const int lane = threadIdx.x % 32;
    ptx::Address peers[tiles];
    int places[tiles];  // in bytes, within a block's share
#pragma unroll
    for (int i = 0; i < tiles; ++i) {
      const int first_unit = 16 * ClusterGeometry{padded}.tile_of(blockIdx.x, threadIdx.x / 32, i);
      peers[i] = ptx::offset_to_peer(groups, max(first_unit, 0) / units);
      places[i] = first_unit < 0 ? -1 : 4 * (lane % 4 * units + first_unit % units + lane / 4 * 2);
    }

    const int laps = laps_that_send(sweep, tile);
    for (Turn turn; turn.lap < laps; turn.advance(tile.groups)) {
      Group& group = groups[turn.group];
      const int parity = turn.lap & 1;
      const ptx::Address dslots = ptx::address_of(&group.dslots[parity][lane % 8][lane / 8 * 2]);
      const ptx::Address share = ptx::address_of(group.shares[parity][blockIdx.x]);
      const ptx::Address mailbox = ptx::address_of(&group.mailboxes[parity]);
      ptx::wait_at(1 + turn.group, 2 * threads);

      float4 sums[tiles][chains] = {};
#pragma unroll
      for (int k = 0; k < units * slots / 32; ++k) {
        const uint4 b = ptx::load_operands(dslots + 64 * k);
#pragma unroll
        for (int i = 0; i < tiles; ++i)
          ptx::multiply<format>(sums[i][0], weights[2 * k * tiles + i], b.x, b.y);
#pragma unroll
        for (int i = 0; i < tiles; ++i)
          ptx::multiply<format>(sums[i][chains - 1], weights[(2 * k + 1) * tiles + i], b.z, b.w);
      }
#pragma unroll
      for (int i = 0; i < tiles; ++i) {
        const float4 sum = chains == 2 ? sums[i][0] + sums[i][chains - 1] : sums[i][0];
        if (geometry.tiles() % geometry.warps() != 0 && places[i] < 0) continue;
        const uint2 words{pack(sum.x, sum.y, format), pack(sum.z, sum.w, format)};
        ptx::send(share + places[i] + peers[i], words, mailbox + peers[i]);
      }
    }
  }

  /// Waits for the shares that a lap sent, and adds up this thread's.
  static __device__ float receive(Group& group, int lap, const CellThread<padded>& me) {
    ptx::Mailbox& mailbox = group.mailboxes[lap & 1];
    const int word = me.column / 2 * units + me.local_unit;
    const std::uint16_t* own =
        reinterpret_cast<std::uint16_t*>(group.shares[lap & 1]) + 2 * word + me.column % 2;
    mailbox.wait(lap / 2);
    float sums[2] = {};
#pragma unroll
    for (int block = 0; block < blocks; ++block)
      sums[block % 2] += unpack(own[block * group_size * units], format).x;
    return sums[0] + sums[1];
  }

  static __device__ void run_cells(const BackwardSweep& sweep, const Tile& tile, Group* groups,
                                   Common& common) {
    using Step = CellStep<cell, FastMath>;
    const CellThread<padded> me;
    const auto track_of = [&](int group) { return me.template track<cell, format>(tile, groups, group); };
    const LoadedMask mask(sweep.mask);
    Turn ahead;
    const auto fetch = [&](unsigned place) {
      const auto track = track_of(ahead.group);
      const int step = tile.steps - 1 - ahead.lap;
      const unsigned at = track.index(sweep, step);
      const bool real = static_cast<unsigned>(step) < static_cast<unsigned>(track.length);
      if (real)
        ptx::prefetch(&common.activations[place][me.index], static_cast<const uint2*>(sweep.gates) + at);
      if (real) ptx::prefetch<float>(&common.before[place][me.index], sweep.memory + at);
      if (real && track.is_visible(sweep)) ptx::prefetch(&common.dy[place][me.index], track.dy(sweep, step));
      ptx::close_prefetches();
      ahead.advance(tile.groups);
    };
    for (unsigned place = 0; place < prefetch_depth; ++place) fetch(place);
#pragma unroll 1
    for (int group = 0; group < tile.groups; ++group)
      groups[group].carries[me.index] = track_of(group).begin(sweep);

    const int sending = laps_that_send(sweep, tile);
    float4 bias_sums{};
    unsigned place = 0;
    for (Turn turn; turn.lap < tile.steps; turn.advance(tile.groups), place = (place + 1) % prefetch_depth) {
      Group& group = groups[turn.group];
      const auto track = track_of(turn.group);
      const int step = tile.steps - 1 - turn.lap;
      const bool real = step < track.length;
      Carry carry = group.carries[me.index];
      ptx::await_prefetches<prefetch_depth - 1>();
      const Slopes slopes = Step::slopes(load4({common.activations[place], 0, format}, slots * me.index),
                                         common.before[place][me.index]);
      float dh = track.outer_gradient(sweep, mask, step, common.dy[place][me.index], carry);

      if (turn.lap > 0) dh += receive(group, turn.lap - 1, me);
      float4 gradients = Step::backward(slopes, dh, carry.memory);
      if (!real) gradients = {};  // nothing was fetched, and nothing flows before a sequence's last step
      const uint2 words{pack(gradients.x, gradients.y, format), pack(gradients.z, gradients.w, format)};
      group.dslots[turn.lap & 1][me.column][me.local_unit] = words;
      if (turn.lap < sending) ptx::arrive_at(1 + turn.group, 2 * threads);

      // The rest is off the critical path.
      if (turn.lap > 0 && me.index == 0) group.mailboxes[~turn.lap & 1].expect(mail_bytes);
      bias_sums = bias_sums + gradients;
      if (real) group.carries[me.index].memory = carry.memory;
      if (real) static_cast<uint2*>(sweep.gates)[track.index(sweep, step)] = words;
      fetch(place);
    }

#pragma unroll 1
    for (int group = 0; group < tile.groups; ++group) {
      const float dh =
          sweep.dh_0 != nullptr && tile.steps > 0 ? receive(groups[group], tile.steps - 1, me) : 0;
      track_of(group).end(sweep, dh, groups[group].carries[me.index]);
    }
    const std::int64_t part = blockIdx.y * group_size + me.column;
    reinterpret_cast<float4*>(sweep.bias_sums)[(part * gridDim.z + blockIdx.z) * padded + track_of(0).unit] =
        bias_sums;
  }
};

}  // namespace trainer::internal::cuda
