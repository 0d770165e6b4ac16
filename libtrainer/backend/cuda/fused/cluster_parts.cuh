#pragma once

#include <algorithm>

#include "fused/cluster_geometry.hpp"
#include "fused/ptx.cuh"
#include "fused/track.cuh"

// What the forward and backward cluster kernels share. Their grid is (blocks, tiles, directions). A *lap* is
// a step of all of a tile's groups. They take turns at the MMA warps, so that one's exchange and cells
// hide behind the others' GEMMs.
namespace trainer::internal::cuda {

using Span = uint2[32];

/// A GEMM thread's weights: in registers, and what doesn't fit there in shared memory. The two kinds
/// alternate, so that the tensor cores and the shared memory are busy at the same time.
template <ClusterGeometry shape, int count>
class Fragments {
  static constexpr int threads = shape.mma_threads();
  static constexpr int blocks = shape.blocks();
  static constexpr int in_registers = std::min(count, shape.max_register_fragments());

  static constexpr int shared_before(int i) { return i * (count - in_registers) / count; }
  static constexpr bool is_shared(int i) { return shared_before(i + 1) > shared_before(i); }

 public:
  static constexpr int shared_bytes = (count - in_registers) * threads * sizeof(uint4);

  __device__ Fragments(const Sweep& sweep, void* shared)
      : shared_(static_cast<uint4*>(shared) + threadIdx.x) {
    const uint4* packed = static_cast<const uint4*>(sweep.packed) +
                          (blockIdx.z * blocks + blockIdx.x) * count * threads + threadIdx.x;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (is_shared(i)) {
        ptx::prefetch(&shared_[shared_before(i) * threads], &packed[i * threads]);
      } else {
        registers_[i - shared_before(i)] = packed[i * threads];
      }
    }
    ptx::cp_async_commit();
    ptx::await_prefetches<0>();
  }

  /// `i` must be a constant once loops are unrolled.
  __device__ uint4 operator[](int i) const {
    return is_shared(i) ? shared_[shared_before(i) * threads] : registers_[i - shared_before(i)];
  }

 private:
  uint4 registers_[in_registers];
  uint4* shared_;
};

/// What a launch adds to the sweep.
struct Tiling {
  int max_groups;
  int first_tile;
  // For relayed clusters, by direction, tile and group:
  std::byte* mail;          ///< What all blocks send in a lap, for two laps in turn.
  unsigned* announcements;  ///< How many have sent, over all laps. Each count has a line of the cache.
};
constexpr int announcement_stride = 32;

/// The sequences of this cluster, of which there are at most a warp's worth.
struct Tile {
  int first;  ///< The first sequence.
  int groups;
  int max_steps;
  int given;  ///< Each lane has the length of one sequence, not yet clamped; 0 past the batch.

  __device__ Tile(const Sweep& sweep, const Tiling& tiling)
      : first((tiling.first_tile + blockIdx.y) * tiling.max_groups * group_size),
        max_steps(sweep.rows.steps) {
    const int sequences = min(tiling.max_groups * group_size, sweep.rows.batch - first);
    const int lane = threadIdx.x % 32;
    groups = ceil_div(sequences, group_size);
    given = lane < sequences ? max_steps : 0;
    if (lane < sequences && sweep.rows.lengths != nullptr) given = sweep.rows.lengths[first + lane];
  }

  // A whole warp calls these, and as late as it can, since the lengths may still be on their way.
  __device__ int steps() const { return clamped(__reduce_max_sync(~0U, given)); }  ///< Of the longest.
  __device__ int length(int in_tile) const { return clamped(__shfl_sync(~0U, given, in_tile)); }
  __device__ int clamped(int length) const { return max(0, min(length, max_steps)); }
};

/// Named barriers. A group's lets one role hand over to the other, and its second says that mail is written.
constexpr int barrier_of(int group) { return 1 + group; }
constexpr int mail_barrier_of(int group) { return 5 + group; }
constexpr int mma_barrier = 9;

/// A group's way to the other blocks of a relayed cluster, which send `bytes` a lap in all.
///
/// No lap's mail is overwritten before all have read it: that comes two laps on, and needs everyone's mail of
/// the lap between.
template <unsigned bytes>
class Relay {
 public:
  __device__ Relay(const Tiling& tiling, int group)
      : tiling_(tiling), place_((blockIdx.z * gridDim.y + blockIdx.y) * tiling.max_groups + group) {}

  __device__ std::byte* mail(int lap) const { return tiling_.mail + (2 * place_ + (lap & 1)) * bytes; }
  __device__ void announce() const { ptx::announce(announcements()); }
  __device__ void await(int lap, int senders) const {
    ptx::await_announcements(announcements(), (lap + 1U) * senders);
  }

 private:
  __device__ unsigned* announcements() const { return tiling_.announcements + place_ * announcement_stride; }

  const Tiling& tiling_;
  unsigned place_;
};

/// A cell thread's place in its block.
template <ClusterGeometry shape>
struct CellThread {
  static constexpr int first = shape.mma_threads();
  static constexpr int team = shape.team_threads();
  static constexpr int units = shape.units();
  static constexpr int width = shape.width;
  static constexpr unsigned per_span = group_size * span_units / width;

  // A shuffle tells the compiler that all lanes agree.
  int group = __shfl_sync(~0U, (threadIdx.x - first) / team, 0);
  unsigned index = (threadIdx.x - first) % team;          ///< Within the team.
  unsigned span = __shfl_sync(~0U, index / per_span, 0);  ///< Within the block.
  unsigned place = index % per_span;                      ///< Within the span, as are the next two.
  unsigned sequence = place * width / span_units;
  unsigned unit = place * width % span_units;

  __device__ Packed<width>& own(Span& in) const { return reinterpret_cast<Packed<width>*>(in)[place]; }

  /// Of its first unit.
  template <Cell cell>
  __device__ Track<cell> track(const Tile& tile) const {
    const int in_tile = group * group_size + sequence;
    return {tile.first + in_tile, static_cast<int>(blockIdx.z),
            static_cast<int>(blockIdx.x * units + span * span_units + unit), tile.length(in_tile)};
  }
};

/// Makes the compiler finish a value here, and not after the wait that follows.
__device__ inline void settle(float& value) { asm volatile("" : "+f"(value)); }
__device__ inline void settle(float4& v) { asm volatile("" : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)); }

}  // namespace trainer::internal::cuda
