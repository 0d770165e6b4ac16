// The exchange within one of Hopper's clusters; see exchange.cuh.
//
// A multiprocessor sends its peers about 16 bytes a cycle. So a long broadcast goes by way of L2, from where
// the copy engine delivers one piece to all blocks at once:
//
//   registers --st.async--> each peer
//   registers --> L2 --multicast--> all blocks
#pragma once

#include "fused/exchange_base.cuh"
#include "fused/hopper_ptx.cuh"

namespace trainer::internal::cuda {

template <Format format, SplitGeometry shape, Addressing addressing>
class ClusterExchange : public ExchangeBase<format, shape> {
  using Base = ExchangeBase<format, shape>;
  using Base::blocks, Base::piece_bytes, Base::span_bytes;

 public:
  using Base::bytes;
  static constexpr bool multicasts =
      addressing == Addressing::broadcast && (blocks > 10 || shape.uses_wgmma());
  static constexpr std::size_t ring_bytes = multicasts ? 2 * bytes : 0;

  struct alignas(128) Inbox {
    typename Base::Message messages[2];
    ptx::Mbarrier arrived[2];
  };

  __device__ ClusterExchange(const SplitLaunch& launch, int group, Inbox& inbox)
      : inbox_(inbox), ring_(Base::ring_of(launch, group, ring_bytes)) {}

  template <class Group>
  static __device__ void open(Group* groups, int count) {
    if (threadIdx.x < 2 * count) groups[threadIdx.x / 2].inbox.arrived[threadIdx.x % 2].init(bytes);
    ptx::cluster_arrive();
  }
  static __device__ void await_peers() { ptx::cluster_wait(); }
  /// No block may leave while a piece to or from it is under way.
  static __device__ void close() {
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }

  __device__ Span<format>* message(int number) const { return inbox_.messages[number & 1]; }

  /// A warp's words lie together, and its first lane's come first.
  template <int count>
  __device__ void broadcast(int number, unsigned thread, unsigned in_piece, const Words<count>& words) const {
    const unsigned offset = blockIdx.x * piece_bytes + in_piece;
    std::byte* const to = bytes_of(number & 1) + offset;
    if constexpr (multicasts) {
      std::byte* const from = ring_ + ((number & 1) * bytes + offset);
      ptx::st_if(true, from, words);
      ptx::fence_proxy_async_global();
      __syncwarp();
      if (thread % 32 == 0)
        ptx::cp_async_bulk_multicast(to, from, 32 * sizeof(words), arrived(number), blocks);
    } else {
#pragma unroll
      for (unsigned i = 1; i <= blocks; ++i)
        ptx::st_async(peer((blockIdx.x + i) % blocks), to, words, arrived(number));
    }
  }

  /// To that `offset` within the owner's own `span`.
  __device__ void send(int number, unsigned owner, unsigned span, unsigned offset,
                       const Packed<format, 8>& words) const {
    std::byte* const to = bytes_of(number & 1) + blockIdx.x * piece_bytes + span * span_bytes;
    for_each_piece(words, [&](int at, Words<4> piece) {
      ptx::st_async(peer(owner), to + offset + 16 * at, piece, arrived(number));
    });
  }

  __device__ void wait(int number) const {
    if constexpr (multicasts) {
      arrived(number).wait(number >> 1);
    } else {
      arrived(number).wait_for_peers(number >> 1);
    }
  }
  __device__ void release(int number, unsigned thread) const {
    if (thread == 0) arrived(number).expect_tx(bytes);
  }

 private:
  __device__ std::byte* bytes_of(int buffer) const {
    return reinterpret_cast<std::byte*>(inbox_.messages[buffer]);
  }
  __device__ ptx::Mbarrier& arrived(int number) const { return inbox_.arrived[number & 1]; }
  __device__ ptx::Address peer(unsigned block) const { return ptx::offset_to_peer(&inbox_, block); }

  Inbox& inbox_;
  std::byte* ring_;
};

}  // namespace trainer::internal::cuda
