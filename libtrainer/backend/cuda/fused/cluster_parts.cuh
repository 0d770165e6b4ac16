#pragma once

#include <algorithm>

#include "fused/cluster_geometry.hpp"
#include "fused/ptx.cuh"
#include "fused/track.cuh"

// What the forward and backward cluster kernels share. Their grid is (blocks, tiles, directions).
namespace trainer::internal::cuda {

/// How many turns ahead a cell thread starts to fetch its inputs.
constexpr unsigned prefetch_depth = 4;

/// One step of one group. A tile's groups take turns, so that one's exchange hides behind the others' work.
struct Turn {
  int lap = 0;  ///< Each group has one turn in a lap.
  int group = 0;

  __device__ void advance(int groups) {
    const bool wraps = ++group == groups;
    group = wraps ? 0 : group;
    lap += wraps;
  }
};

/// A product thread's weights: in registers, and what doesn't fit there in shared memory.
template <ClusterGeometry shape, int count>
class Fragments {
  static constexpr ClusterGeometry geometry = shape;
  static constexpr int in_registers = std::min(count, geometry.most_register_fragments());

 public:
  static constexpr int shared_bytes = (count - in_registers) * geometry.threads() * sizeof(uint4);

  __device__ Fragments(const Sweep& sweep, void* shared)
      : shared_(static_cast<uint4*>(shared) + threadIdx.x) {
    const uint4* packed = static_cast<const uint4*>(sweep.packed) +
                          (blockIdx.z * geometry.blocks() + blockIdx.x) * count * geometry.threads() +
                          threadIdx.x;
#pragma unroll 4
    for (int i = in_registers; i < count; ++i)
      shared_[(i - in_registers) * geometry.threads()] = packed[i * geometry.threads()];
#pragma unroll
    for (int i = 0; i < in_registers; ++i) registers_[i] = packed[i * geometry.threads()];
  }

  /// `i` must be a constant once loops are unrolled.
  __device__ uint4 operator[](int i) const {
    return i < in_registers ? registers_[i] : shared_[(i - in_registers) * geometry.threads()];
  }

 private:
  uint4 registers_[in_registers];
  uint4* shared_;
};

/// What a launch adds to the sweep.
struct Tiling {
  int most_groups;
  int first_tile;
  // For relayed clusters, by direction, tile and group:
  std::byte* mail;          ///< What all blocks send in a lap, for two laps in turn.
  unsigned* announcements;  ///< How many blocks have sent, over all laps. Each has a line of the cache.
};
constexpr int announcement_stride = 32;

/// The sequences of this cluster.
struct Tile {
  const Tiling& tiling;
  int groups;
  int steps;  ///< Of the longest.
  int first;  ///< The first sequence.

  __device__ unsigned place_of(int group) const {
    return (blockIdx.z * gridDim.y + blockIdx.y) * tiling.most_groups + group;
  }
  __device__ std::byte* mail(int group, int lap, unsigned bytes) const {
    return tiling.mail + (2 * place_of(group) + (lap & 1)) * bytes;
  }
};

/// Named barriers. A group's lets one role hand over to the other, and its courier's says that mail is
/// written.
constexpr int barrier_of(int group) { return 1 + group; }
constexpr int courier_barrier_of(int group) { return 9 + group; }
constexpr int role_barrier = 15;

/// Called by all threads. It fills in each group's lengths and opens its mailboxes, and needs a barrier after
/// it.
template <class Group>
__device__ Tile open_tile(const Sweep& sweep, const Tiling& tiling, Group* groups, int mail_bytes) {
  const int first = (tiling.first_tile + blockIdx.y) * tiling.most_groups * group_size;
  const int count = min(tiling.most_groups, ceil_div(sweep.rows.batch - first, group_size));
  int longest = 0;
  for (int i = threadIdx.x % 32; i < count * group_size; i += 32) {
    const int length = first + i < sweep.rows.batch ? sweep.rows.length(first + i) : 0;
    if (threadIdx.x < 32) groups[i / group_size].lengths[i % group_size] = length;
    longest = max(longest, length);
  }
  if (threadIdx.x < 2 * count) groups[threadIdx.x / 2].mailboxes[threadIdx.x % 2].open(mail_bytes);
  return {tiling, count, __reduce_max_sync(~0U, longest), first};
}

/// Once the block has written a lap's mail for this warp's group, it says so, waits for the other blocks to
/// say the same, and fetches the block's own. None can write to the same place again before all have read it:
/// that is two laps on, and needs everyone's mail of the lap between.
template <class Way>
__device__ void run_courier(const typename Way::Arguments& sweep, const Tile& tile,
                            typename Way::Group* groups) {
  const int group = threadIdx.x / 32 - 2 * Way::geometry.warps();
  unsigned* const announcements = tile.tiling.announcements + tile.place_of(group) * announcement_stride;
  const int laps = group < tile.groups ? Way::laps_that_send(sweep, tile) : 0;
  for (int lap = 0; lap < laps; ++lap) {
    ptx::wait_at(courier_barrier_of(group), Way::threads + 32);
    if (threadIdx.x % 32 == 0) {
      ptx::announce(announcements);
      ptx::await_announcements(announcements, (lap + 1U) * Way::geometry.blocks());
      Way::collect(groups[group], lap, tile.mail(group, lap, Way::relayed_bytes));
    }
    __syncwarp();
  }
}

/// A cell thread's place in each group.
template <ClusterGeometry shape>
struct CellThread {
  static constexpr ClusterGeometry geometry = shape;

  int index = threadIdx.x - geometry.threads();
  int column = index / geometry.units();      ///< The sequence within a group.
  int local_unit = index % geometry.units();  ///< The unit within the block.

  template <Cell cell, Format format, class Group>
  __device__ Track<cell, format> track(const Tile& tile, const Group* groups, int group) const {
    return {tile.first + group * group_size + column, static_cast<int>(blockIdx.z),
            static_cast<int>(blockIdx.x * geometry.units() + local_unit), groups[group].lengths[column]};
  }
};

}  // namespace trainer::internal::cuda
