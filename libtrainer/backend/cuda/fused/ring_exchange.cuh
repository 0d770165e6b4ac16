// The exchange on any GPU; see exchange.cuh. The blocks must all be resident.
//
//   ring   | slot 0 | slot 1 |      a slot is one message forward, and one for each block backward
//
// The ring stays in L2. There is no counter and no fence: the lowest bit of each 64-bit word is a tag, which
// flips whenever its slot is reused, so a word itself says whether it is the awaited one. In 16 bits that
// costs every fourth number the last bit of its mantissa.
#pragma once

#include "fused/exchange_base.cuh"

namespace trainer::internal::cuda {

template <Format format, SplitGeometry shape, Addressing addressing>
class RingExchange : public ExchangeBase<format, shape> {
  using Base = ExchangeBase<format, shape>;
  using Base::blocks, Base::piece_bytes, Base::span_bytes, Base::threads;
  static constexpr bool is_broadcast = addressing == Addressing::broadcast;
  static constexpr int slot_bytes = (is_broadcast ? 1 : blocks) * Base::bytes;
  static constexpr int sending_threads =
      is_broadcast ? 0 : 32 * shape.backward_warps();  // beside the cell warps
  /// Forward the MMA warps read the message, and backward the cell warps themselves.
  static constexpr int delivery_threads = threads + (is_broadcast ? shape.mma_threads() : 0);

 public:
  using Base::bytes;
  static constexpr std::size_t ring_bytes = 2 * slot_bytes;

  struct Inbox {
    typename Base::Message message;
  };

  __device__ RingExchange(const SplitLaunch& launch, int group, Inbox& inbox)
      : inbox_(inbox), group_(group), ring_(Base::ring_of(launch, group, ring_bytes)) {}

  __device__ Span<format>* message(int /*number*/) const { return inbox_.message; }

  /// Rounds the first of each four numbers to nearest, with one bit less than the format has. Dropping the
  /// bit would bias it.
  static __device__ float spare_tag_bit(float value, bool is_tagged) {
    if constexpr (format == Format::fp32) return value;
    const float shift = !is_tagged ? 0 : format == Format::bf16 ? 0x1p17F : 0x1p14F;
    return fmaf(value, -shift, fmaf(value, shift, value));
  }

  template <int count>
  __device__ void broadcast(int number, unsigned thread, unsigned in_piece, const Words<count>& words) const {
    std::byte* const to = slot(number) + (blockIdx.x * piece_bytes + in_piece);
    if constexpr (count == 1) {
      const std::uint32_t neighbour = __shfl_down_sync(~0U, words[0], 1);
      if (thread % 2 == 0) ptx::st_relaxed(to, tagged(number, words[0], neighbour));
    } else {
      ptx::st_relaxed(to, tagged(number, words[0], words[1]));
    }
  }

  /// To that `offset` within the owner's own `span`.
  __device__ void send(int number, unsigned owner, unsigned span, unsigned offset,
                       const Packed<format, 8>& words) const {
    std::byte* const to =
        slot(number) + owner * bytes + (blockIdx.x * piece_bytes + span * span_bytes + offset);
    for_each_piece(words, [&](int at, Words<4> piece) {
      ptx::st_relaxed(to + 16 * at, tagged(number, piece[0], piece[1]), tagged(number, piece[2], piece[3]));
    });
  }

  /// The MMA warps call this after their sends. Polling any earlier would only be in their way.
  __device__ void sent() const { ptx::bar_arrive(ring_barrier(group_), threads + sending_threads); }

  /// The group's cell threads copy the message to shared memory, as its words come.
  __device__ void deliver(int number, unsigned thread) const {
    constexpr int loads = bytes / sizeof(ulonglong2) / threads;
    constexpr int max_in_flight = shape.moves_registers() ? 8 : 16;  // as many as the registers hold
    constexpr int in_flight = ceil_div(loads, ceil_div(loads, max_in_flight));
    const auto* from =
        reinterpret_cast<const ulonglong2*>(slot(number) + (is_broadcast ? 0 : blockIdx.x * bytes)) + thread;
    auto* to = reinterpret_cast<ulonglong2*>(inbox_.message) + thread;
    const unsigned tag = tag_of(number);
    ptx::bar_sync(ring_barrier(group_), threads + sending_threads);  // all have read what the inbox held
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
    if constexpr (is_broadcast && shape.uses_wgmma()) ptx::fence_proxy_async_shared();
    if constexpr (is_broadcast) ptx::bar_arrive(delivery_barrier(group_), delivery_threads);
  }
  __device__ void wait(int /*number*/) const { ptx::bar_sync(delivery_barrier(group_), delivery_threads); }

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

}  // namespace trainer::internal::cuda
