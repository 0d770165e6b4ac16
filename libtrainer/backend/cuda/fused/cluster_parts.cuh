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
template <int padded, int count>
class Fragments {
  static constexpr ClusterGeometry geometry{padded};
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

/// The sequences of this cluster.
struct Tile {
  int groups;
  int steps;  ///< Of the longest.
  int first;  ///< The first sequence.
};

/// Called by all threads. It fills in each group's lengths and opens its mailboxes, and needs a barrier after
/// it.
template <class Group>
__device__ Tile open_tile(const Sweep& sweep, int most_groups, Group* groups, int mail_bytes) {
  const int first = blockIdx.y * most_groups * group_size;
  const int count = min(most_groups, ceil_div(sweep.rows.batch - first, group_size));
  int longest = 0;
  for (int i = threadIdx.x % 32; i < count * group_size; i += 32) {
    const int length = first + i < sweep.rows.batch ? sweep.rows.length(first + i) : 0;
    if (threadIdx.x < 32) groups[i / group_size].lengths[i % group_size] = length;
    longest = max(longest, length);
  }
  if (threadIdx.x < 2 * count) groups[threadIdx.x / 2].mailboxes[threadIdx.x % 2].open(mail_bytes);
  return {count, __reduce_max_sync(~0U, longest), first};
}

/// A cell thread's place in each group.
template <int padded>
struct CellThread {
  static constexpr ClusterGeometry geometry{padded};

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
