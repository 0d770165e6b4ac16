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

template <Cell cell, Format format, ClusterGeometry shape>
struct ClusterBackward {
  using Arguments = BackwardSweep;
  static constexpr ClusterGeometry geometry = shape;
  static constexpr int padded = geometry.padded;
  static constexpr bool relayed = geometry.relayed;
  static constexpr int copies = geometry.copies();
  static constexpr int units = geometry.units();
  static constexpr int threads = geometry.threads();
  static constexpr int blocks = geometry.blocks();
  static constexpr int mail_bytes = group_size * padded * 2;
  static constexpr int relayed_bytes = blocks * mail_bytes;
  using Weights = Fragments<shape, geometry.backward_fragments()>;

  struct alignas(16) Group {
    std::uint32_t shares[copies][blocks][group_size / 2][units];  // a word holds two sequences
    uint2 dslots[copies][group_size][units + 2];  // the 2 puts the sequences in different banks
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

  static __device__ void collect(Group& group, int lap, const std::byte* mail) {
    ptx::collect(group.shares, mail + blockIdx.x * mail_bytes, mail_bytes, group.mailboxes[lap & 1]);
  }

  static constexpr int tiles = geometry.tiles_per_warp();

  /// Takes a product thread's shares, one for each of its tiles, to the blocks that own those units.
  struct Sender {
    ptx::Address peers[tiles];
    int places[tiles];  // in bytes, within a block's share; or if relayed, the first within a lap's mail

    __device__ explicit Sender(const Group* groups) {
      const int lane = threadIdx.x % 32;
#pragma unroll
      for (int i = 0; i < tiles; ++i) {
        const int first_unit = 16 * ClusterGeometry{padded, relayed}.tile_of(blockIdx.x, threadIdx.x / 32, i);
        places[i] = first_unit < 0 ? -1 : 4 * (lane % 4 * units + first_unit % units + lane / 4 * 2);
        if constexpr (relayed) {
          places[i] += first_unit / units * mail_bytes + blockIdx.x * (mail_bytes / blocks);
        } else {
          peers[i] = ptx::offset_to_peer(groups, max(first_unit, 0) / units);
        }
      }
    }

    __device__ void send(const Tile& tile, Group& group, Turn turn, int i, uint2 words) const {
      if constexpr (relayed) {
        constexpr int between_tiles = 16 * geometry.warps() / units * mail_bytes;
        *reinterpret_cast<uint2*>(tile.mail(turn.group, turn.lap, relayed_bytes) + places[0] +
                                  i * between_tiles) = words;
        if (i + 1 == tiles) ptx::arrive_at(courier_barrier_of(turn.group), threads + 32);
      } else if (geometry.tiles() % geometry.warps() == 0 || places[i] >= 0) {
        ptx::send(ptx::address_of(group.shares[turn.lap & 1][blockIdx.x]) + places[i] + peers[i], words,
                  ptx::address_of(&group.mailboxes[turn.lap & 1]) + peers[i]);
      }
    }
  };

  static __device__ void run_products(const BackwardSweep& sweep, const Tile& tile, Group* groups,
                                      void* spare) {
    constexpr int at_once = tiles <= 4 ? tiles : tiles / 2;  // the registers hold no more sums
    constexpr int chains = tiles <= 2 ? 2 : 1;  // a product must wait for the one before in its chain
    const Weights weights(sweep, spare);
    const Sender sender(groups);
    const int lane = threadIdx.x % 32;

    const int laps = laps_that_send(sweep, tile);
    for (Turn turn; turn.lap < laps; turn.advance(tile.groups)) {
      Group& group = groups[turn.group];
      const ptx::Address dslots =
          ptx::address_of(&group.dslots[turn.lap & (copies - 1)][lane % 8][lane / 8 * 2]);
      ptx::wait_at(barrier_of(turn.group), 2 * threads);
#pragma unroll
      for (int first = 0; first < tiles; first += at_once) {
        float4 sums[at_once][chains] = {};
#pragma unroll
        for (int k = 0; k < units * slots / 32; ++k) {
          const uint4 b = ptx::load_operands(dslots + 64 * k);
#pragma unroll
          for (int i = 0; i < at_once; ++i)
            ptx::multiply<format>(sums[i][0], weights[2 * k * tiles + first + i], b.x, b.y);
#pragma unroll
          for (int i = 0; i < at_once; ++i)
            ptx::multiply<format>(sums[i][chains - 1], weights[(2 * k + 1) * tiles + first + i], b.z, b.w);
        }
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          const float4 sum = chains == 2 ? sums[i][0] + sums[i][chains - 1] : sums[i][0];
          sender.send(tile, group, turn, first + i, {pack(sum.x, sum.y, format), pack(sum.z, sum.w, format)});
        }
      }
    }
  }

  /// Waits for the shares that a lap sent, and adds up this thread's.
  static __device__ float receive(Group& group, int lap, const CellThread<shape>& me) {
    ptx::Mailbox& mailbox = group.mailboxes[lap & 1];
    const int word = me.column / 2 * units + me.local_unit;
    const std::uint16_t* own =
        reinterpret_cast<std::uint16_t*>(group.shares[lap & (copies - 1)]) + 2 * word + me.column % 2;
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
    const CellThread<shape> me;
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
      group.dslots[turn.lap & (copies - 1)][me.column][me.local_unit] = words;
      if (turn.lap < sending) ptx::arrive_at(barrier_of(turn.group), 2 * threads);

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
    const std::int64_t part = (tile.tiling.first_tile + blockIdx.y) * group_size + me.column;
    reinterpret_cast<float4*>(sweep.bias_sums)[(part * gridDim.z + blockIdx.z) * padded + track_of(0).unit] =
        bias_sums;
  }
};

}  // namespace trainer::internal::cuda
