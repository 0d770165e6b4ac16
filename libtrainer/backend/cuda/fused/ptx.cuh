#pragma once

#include <cstdint>

#include "fused/vectors.cuh"

// The instructions of the cluster kernels that CUDA C++ has no words for.
namespace trainer::internal::cuda::ptx {

using Address = std::uint32_t;  ///< In the shared memory of this block, or of its cluster.

__device__ inline Address address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

/// The same pointer, which the compiler will keep in a register and not work out anew, slowly, in each loop.
template <class T>
__device__ T* remembered(T* shared) {
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_sync(~0U, address_of(shared), 0)));
}

/// What to add to an address of this block's to get the same place in block `rank` of the cluster.
__device__ inline Address offset_to_peer(const void* any_shared, int rank) {
  Address remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address_of(any_shared)), "r"(rank));
  return remote - address_of(any_shared);
}

/// The cluster's barrier, in two halves. It orders no access to memory but the opening of mbarriers.
__device__ inline void arrive_in_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;\n barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ inline void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// A block's named barriers, for `threads` of which some only arrive and the others wait.
__device__ inline void arrive_at(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void wait_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Counts the bytes that send() or collect() delivers. Each round ends when all that it expects have come.
class Mbarrier {
 public:
  __device__ void open(int bytes) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address_of(this)) : "memory");
    expect(bytes);
  }
  /// One thread starts each later round, after it has waited for the last.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address_of(this)), "r"(bytes)
                 : "memory");
  }
  __device__ void wait(int round) const {
    asm volatile(
        "{\n .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(address_of(this)),
        "r"(round & 1)
        : "memory");
  }

 private:
  std::uint64_t state_;
};

/// Stores into a peer's shared memory, and counts the bytes in its mbarrier. Both are named by this block's
/// own.
template <int count>
__device__ void send(Address peer, const void* to, const Vector<std::uint32_t, count>& words,
                     const Mbarrier& mbarrier) {
#define TRAINER_SEND(form, ...)                                                  \
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" form \
               ", [%1];" ::"r"(address_of(to) + peer),                           \
               "r"(address_of(&mbarrier) + peer), __VA_ARGS__                    \
               : "memory")
  if constexpr (count == 1) {
    TRAINER_SEND(".b32 [%0], %2", "r"(words[0]));
  } else if constexpr (count == 2) {
    TRAINER_SEND(".v2.b32 [%0], {%2, %3}", "r"(words[0]), "r"(words[1]));
  } else {
    TRAINER_SEND(".v4.b32 [%0], {%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3]));
  }
#undef TRAINER_SEND
}

/// Adds one to a counter in global memory, after all writes that this thread has made or waited for.
__device__ inline void announce(unsigned* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}
__device__ inline void await_announcements(const unsigned* counter, unsigned count) {
  for (unsigned seen = 0; seen < count;) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  }
}
/// Has the copy engine bring bytes from global memory, and count them in the mbarrier.
__device__ inline void collect(void* to, const void* from, int bytes, Mbarrier& mbarrier) {
  asm volatile(
      "fence.proxy.async;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          address_of(to)),
      "l"(from), "r"(bytes), "r"(address_of(&mbarrier))
      : "memory");
}

/// Starts a copy from global to shared memory.
template <class T>
__device__ void prefetch(T* to, const T* from) {
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address_of(to)), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address_of(to)), "l"(from), "n"(sizeof(T))
                 : "memory");
  }
}
__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all of this thread's closed sets of prefetches but the newest `pending`.
template <int pending>
__device__ void await_prefetches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/// Of 8 x 8 numbers of 16 bits, of which lane l has two from row l / 4.
__device__ inline std::uint32_t transpose(std::uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

/// sums [16, 8] += a [16, 16] b [16, 8]. Lane l holds rows l / 4 (x, y) and l / 4 + 8 (z, w) of the sums, in
/// columns l % 4 * 2 and the next.
template <Format format>
__device__ void mma(float4& sums, const uint4& a, uint2 b) {
#define TRAINER_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)               \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (format == Format::bf16) {
    TRAINER_MMA("bf16");
  } else {
    TRAINER_MMA("f16");
  }
#undef TRAINER_MMA
}

/// Sets the registers of each thread of this warpgroup. Those that it gives up, others may take.
template <int count>
__device__ void take_registers() {
  if constexpr (count > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count>
__device__ void give_up_registers() {
  if constexpr (count > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

}  // namespace trainer::internal::cuda::ptx
