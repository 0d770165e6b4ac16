// How the blocks of a tile exchange a group's vectors. In each step every block receives one *message* in its
// shared memory, a piece from each block. Forward the pieces are broadcast, and backward each has one
// addressee.
//
//   cluster   sender --st.async--> the peer's shared memory, counted by an mbarrier
//   ring      sender --st.relaxed--> L2 <--ld.relaxed, until the tags match-- cell warps --> shared memory
//
// Messages take turns in two buffers, and nobody says when one is free. Nobody has to: a piece of message n +
// 2 depends on all of message n + 1, whose pieces were computed after their blocks had read message n.
#pragma once

#include <type_traits>

#include "fused/split_geometry.cuh"

namespace trainer::internal::cuda {

enum class Addressing { broadcast, point_to_point };

/// Hopper's distributed shared memory. Offsets are in bytes, within a message.
template <Format format, SplitGeometry shape, Addressing addressing>
class ClusterExchange {
  static constexpr int blocks = shape.blocks();
  static constexpr int bytes = shape.spans() * sizeof(Span);

 public:
  static constexpr std::size_t ring_bytes = 0;

  struct alignas(128) Inbox {
    Span messages[2][shape.spans()];
    ptx::Mbarrier arrived[2];
  };

  __device__ ClusterExchange(const SplitLaunch&, int /*group*/, Inbox& inbox) : inbox_(inbox) {}

  // The whole block calls these three: at its start, after a barrier that follows, and at its end, since no
  // block may leave while a piece to or from it is under way.
  template <class Group>
  static __device__ void open(Group* groups, int count) {
    if (threadIdx.x < 2 * count) groups[threadIdx.x / 2].inbox.arrived[threadIdx.x % 2].init(bytes);
    ptx::cluster_arrive();
  }
  static __device__ void await_peers() { ptx::cluster_wait(); }
  static __device__ void close() {
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }

  __device__ Span* message(int number) const { return inbox_.messages[number & 1]; }
  static __device__ float spare_tag_bit(float value, bool /*is_tagged*/) { return value; }

  template <class Words>
  __device__ void send(int number, int to_block, unsigned offset, const Words& words) const {
    ptx::st_async(ptx::offset_to_peer(&inbox_, to_block),
                  reinterpret_cast<std::byte*>(message(number)) + offset, words, inbox_.arrived[number & 1]);
  }
  /// Neither 16 bytes a lane nor the copy engine is faster than this.
  template <class Words>
  __device__ void broadcast(int number, unsigned offset, const Words& words) const {
#pragma unroll
    for (unsigned i = 1; i <= blocks; ++i) send(number, (blockIdx.x + i) % blocks, offset, words);
  }

  __device__ void sent() const {}
  __device__ void deliver(int /*number*/, unsigned /*thread*/) const {}
  __device__ void wait(int number) const { inbox_.arrived[number & 1].wait(number >> 1); }
  /// The group's cell threads call this once they know that the message has been waited for.
  __device__ void release(int number, unsigned thread) const {
    if (thread == 0) inbox_.arrived[number & 1].expect_tx(bytes);
  }

 private:
  Inbox& inbox_;
};

/// Two slots in global memory, which stay in L2. There is no counter and no fence: the lowest bit of each
/// 64-bit word is a tag, which flips whenever its slot is reused, so a word itself says whether it is the
/// awaited one. That costs every fourth number the last bit of its mantissa. The blocks must all be resident.
template <Format format, SplitGeometry shape, Addressing addressing>
class RingExchange {
  static constexpr int bytes = shape.spans() * sizeof(Span);
  static constexpr bool is_broadcast = addressing == Addressing::broadcast;
  static constexpr int slot_bytes = is_broadcast ? bytes : shape.blocks() * bytes;
  static constexpr int threads = shape.group_threads();
  static constexpr int sending_threads =
      is_broadcast ? 0 : 32 * shape.backward_warps();  // beside the cell warps
  /// Forward the MMA warps read the message, and backward the cell warps themselves.
  static constexpr int delivery_threads = threads + (is_broadcast ? shape.mma_threads() : 0);

 public:
  static constexpr std::size_t ring_bytes = 2 * slot_bytes;

  struct Inbox {
    Span message[shape.spans()];
  };

  __device__ RingExchange(const SplitLaunch& launch, int group, Inbox& inbox)
      : inbox_(inbox),
        group_(group),
        ring_(launch.rings + (blockIdx.y * launch.groups + group) * ring_bytes) {}

  template <class Group>
  static __device__ void open(Group*, int) {}
  static __device__ void await_peers() {}
  static __device__ void close() {}

  __device__ Span* message(int /*number*/) const { return inbox_.message; }

  /// Rounds the first of each four numbers to nearest, with one bit less than the format has. Dropping the
  /// bit would bias it.
  static __device__ float spare_tag_bit(float value, bool is_tagged) {
    const float shift = !is_tagged ? 0 : format == Format::bf16 ? 0x1p17F : 0x1p14F;
    return fmaf(value, -shift, fmaf(value, shift, value));
  }

  __device__ void send(int number, int to_block, unsigned offset, const Packed<8>& words) const {
    ptx::st_relaxed(slot(number) + to_block * bytes + offset, tagged(number, words[0], words[1]),
                    tagged(number, words[2], words[3]));
  }
  __device__ void broadcast(int number, unsigned offset, const Packed<4>& words) const {
    ptx::st_relaxed(slot(number) + offset, tagged(number, words[0], words[1]));
  }
  __device__ void broadcast(int number, unsigned offset, const Packed<2>& words) const {
    const std::uint32_t neighbour = __shfl_down_sync(~0U, words[0], 1);
    if (offset % 8 == 0) broadcast(number, offset, Packed<4>{words[0], neighbour});
  }

  /// The MMA warps call this after their sends. Polling any earlier would only be in their way.
  __device__ void sent() const { ptx::bar_arrive(group_barrier(group_), threads + sending_threads); }

  /// The group's cell threads copy the message to shared memory, as its words come.
  __device__ void deliver(int number, unsigned thread) const {
    constexpr int loads = bytes / sizeof(ulonglong2) / threads;
    // As many as the registers hold.
    constexpr int max_in_flight = !shape.moves_registers() ? 16 : 8;
    constexpr int in_flight = ceil_div(loads, ceil_div(loads, max_in_flight));
    const auto* from =
        reinterpret_cast<const ulonglong2*>(slot(number) + (is_broadcast ? 0 : blockIdx.x * bytes)) + thread;
    auto* to = reinterpret_cast<ulonglong2*>(inbox_.message) + thread;
    const unsigned tag = tag_of(number);
    ptx::bar_sync(group_barrier(group_), threads + sending_threads);  // all have read what the inbox held
#pragma unroll
    for (int first = 0; first < loads; first += in_flight) {
      const int count = min(in_flight, loads - first);
      ulonglong2 words[in_flight];
#pragma unroll
      for (int i = 0; i < count; ++i) words[i] = ptx::ld_relaxed(from + (first + i) * threads);
      const auto staleness = [&](int i) {
        return ((static_cast<unsigned>(words[i].x) ^ tag) | (static_cast<unsigned>(words[i].y) ^ tag)) & 1;
      };
      while (true) {
        // All are judged before any is loaded again, or each load would wait for the one before.
        unsigned stale = 0;
#pragma unroll
        for (int i = 0; i < count; ++i) stale |= staleness(i) << i;
        if (!__any_sync(~0U, stale != 0)) break;
#pragma unroll
        for (int i = 0; i < count; ++i) {
          if ((stale >> i & 1) != 0) words[i] = ptx::ld_relaxed(from + (first + i) * threads);
        }
      }
#pragma unroll
      for (int i = 0; i < count; ++i) to[(first + i) * threads] = {words[i].x & ~1ULL, words[i].y & ~1ULL};
    }
    if constexpr (is_broadcast) ptx::bar_arrive(delivery_barrier(group_), delivery_threads);
  }
  __device__ void wait(int /*number*/) const { ptx::bar_sync(delivery_barrier(group_), delivery_threads); }
  __device__ void release(int /*number*/, unsigned /*thread*/) const {}

 private:
  /// A ring starts as zeros, so the first two messages have a 1.
  static __device__ unsigned tag_of(int number) { return ~number >> 1 & 1; }
  static __device__ std::uint64_t tagged(int number, std::uint32_t low, std::uint32_t high) {
    return std::uint64_t{high} << 32 | ((low & ~1U) | tag_of(number));
  }
  __device__ std::byte* slot(int number) const { return ring_ + (number & 1) * slot_bytes; }

  Inbox& inbox_;
  int group_;
  std::byte* ring_;
};

template <Format format, SplitGeometry shape, Addressing addressing>
using Exchange =
    std::conditional_t<shape.transport() == Transport::cluster, ClusterExchange<format, shape, addressing>,
                       RingExchange<format, shape, addressing>>;

}  // namespace trainer::internal::cuda
