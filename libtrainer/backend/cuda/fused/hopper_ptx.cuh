// Hopper's instructions for clusters, the copy engine (TMA) and warpgroups, under their names in the PTX
// manual.
#pragma once

#include <type_traits>

#include "fused/ptx.cuh"

namespace trainer::internal::cuda::ptx {

/// What to add to an address of this block's to get the same place in block `rank` of the cluster.
__device__ inline Address offset_to_peer(const void* any_shared, int rank) {
  Address remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address_of(any_shared)), "r"(rank));
  return remote - address_of(any_shared);
}

/// The cluster's barrier, in two halves. It orders no access to memory but the initialisation of mbarriers.
__device__ inline void cluster_arrive() {
  asm volatile("fence.mbarrier_init.release.cluster;\n barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Counts the bytes that st_async and the copy engine deliver. A phase ends when all that it expects have
/// come.
class Mbarrier {
 public:
  __device__ void init(int bytes) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address_of(this)) : "memory");
    expect_tx(bytes);
  }
  /// One thread starts each later phase, after it has waited for the last.
  __device__ void expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address_of(this)), "r"(bytes)
                 : "memory");
  }
#define TRAINER_WAIT(scope)                                               \
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity" scope \
               ".shared.b64 done, [%0], %1;"                              \
               " @!done bra again; }" ::"r"(address_of(this)),            \
               "r"(phase & 1)                                             \
               : "memory")
  /// Acquires at the cluster's scope, as a peer's st_async needs. A relaxed wait with a fence for shared
  /// memory alone is slower: that fence also waits for the thread's cp.async.
  __device__ void wait_for_peers(int phase) const { TRAINER_WAIT(".acquire.cluster"); }
  /// For the copy engine's bytes, which the end of a phase makes visible by itself.
  __device__ void wait(int phase) const { TRAINER_WAIT(""); }
#undef TRAINER_WAIT

 private:
  std::uint64_t state_;
};

/// Stores into a peer's shared memory, and counts the bytes in its mbarrier. Both are named by this block's
/// own.
template <int count>
__device__ void st_async(Address peer, const void* to, const Words<count>& words, const Mbarrier& mbarrier) {
#define TRAINER_ST_ASYNC(form, ...)                                              \
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" form \
               ", [%1];" ::"r"(address_of(to) + peer),                           \
               "r"(address_of(&mbarrier) + peer), __VA_ARGS__                    \
               : "memory")
  if constexpr (count == 1) {
    TRAINER_ST_ASYNC(".b32 [%0], %2", "r"(words[0]));
  } else if constexpr (count == 2) {
    TRAINER_ST_ASYNC(".v2.b32 [%0], {%2, %3}", "r"(words[0]), "r"(words[1]));
  } else {
    TRAINER_ST_ASYNC(".v4.b32 [%0], {%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]),
                     "r"(words[3]));
  }
#undef TRAINER_ST_ASYNC
}

// The copy engine and wgmma see memory through the *async proxy*. A thread fences its ordinary writes before
// one of those that reads them is started, by itself or by a thread that it has then met at a barrier.
__device__ inline void fence_proxy_async_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ inline void fence_proxy_async_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

/// From global memory to each of the cluster's `blocks`, at the same place and mbarrier in each.
__device__ inline void cp_async_bulk_multicast(void* to, const void* from, int bytes,
                                               const Mbarrier& mbarrier, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1], %2, [%3], %4;" ::"r"(address_of(to)),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(address_of(&mbarrier)),
      "h"(static_cast<std::uint16_t>((1U << blocks) - 1))
      : "memory");
}
/// An operand of wgmma in shared memory, with no swizzle. It consists of *core matrices*, each 8 rows of 8
/// numbers in 128 bytes. The strides lead to the next one along k, and to the next 8 rows.
class MatrixDescriptor {
 public:
  __device__ MatrixDescriptor(const void* first, unsigned k_stride, unsigned row_stride)
      : low_((address_of(first) & 0x3FFFFU) / 16 | k_stride / 16 << 16), high_(row_stride / 16) {}

  /// Of the operand that starts so many bytes on.
  __device__ std::uint64_t at(unsigned bytes) const {
    return std::uint64_t{high_} << 32 | (low_ + bytes / 16);
  }

 private:
  unsigned low_;
  unsigned high_;
};

/// A warpgroup's sums [64, 8 n] += a [64, 16] b [16, 8 n], for an n of 2 or 3. Each warp has 16 rows, laid
/// out as for n of mma(). `a` is a fragment in registers, or a descriptor.
template <Format format, int n, class A>
__device__ void wgmma(float4 (&sums)[n], const A& a, std::uint64_t b) {
  float4 spare{};  // the instructions' text has room for three
  float4& third = n == 3 ? sums[n - 1] : spare;
#define TRAINER_SUMS(v) "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
#define TRAINER_WGMMA(head, tail, ...)                                             \
  asm volatile("wgmma.mma_async.sync.aligned." head tail                           \
               : TRAINER_SUMS(sums[0]), TRAINER_SUMS(sums[1]), TRAINER_SUMS(third) \
               : "l"(b), __VA_ARGS__)
#define TRAINER_WITH_A(head)                                                                         \
  if constexpr (std::is_same_v<A, Words<4>>) {                                                       \
    TRAINER_WGMMA(head, ", {%13, %14, %15, %16}, %12, 1, 1, 1, 0;", "r"(a[0]), "r"(a[1]), "r"(a[2]), \
                  "r"(a[3]));                                                                        \
  } else {                                                                                           \
    TRAINER_WGMMA(head, ", %13, %12, 1, 1, 1, 0, 0;", "l"(a));                                       \
  }
#define TRAINER_WITH_TYPE(type)                                                                          \
  if constexpr (n == 2) {                                                                                \
    TRAINER_WITH_A("m64n16k16.f32." type "." type " {%0, %1, %2, %3, %4, %5, %6, %7}")                   \
  } else {                                                                                               \
    TRAINER_WITH_A("m64n24k16.f32." type "." type " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11}") \
  }
  if constexpr (format == Format::bf16) {
    TRAINER_WITH_TYPE("bf16")
  } else {
    TRAINER_WITH_TYPE("f16")
  }
#undef TRAINER_WITH_TYPE
#undef TRAINER_WITH_A
#undef TRAINER_WGMMA
#undef TRAINER_SUMS
}

/// Has `issue` start wgmma() on those sums, and waits for them.
template <int count, int n, class Issue>
__device__ void wgmma_batch(float4 (&sums)[count][n], Issue issue) {
  const auto pin_sums = [&] {
#pragma unroll
    for (int i = 0; i < n * count; ++i) materialise(sums[i / n][i % n]);
  };
  pin_sums();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  issue();
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin_sums();
}

/// Sets the registers of each thread of this warpgroup, unless `count` is 0. Those that it gives up, others
/// may take.
template <int count>
__device__ void setmaxnreg_inc() {
  if constexpr (count > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count>
__device__ void setmaxnreg_dec() {
  if constexpr (count > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

}  // namespace trainer::internal::cuda::ptx
