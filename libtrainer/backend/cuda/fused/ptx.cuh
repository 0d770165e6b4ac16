// The instructions of the tensor-core sweeps that CUDA C++ has no words for, under their names in the PTX
// manual.
#pragma once

#include <cstdint>

#include "fused/vectors.cuh"

namespace trainer::internal::cuda::ptx {

using Address = std::uint32_t;  ///< In the shared memory of this block, or of its cluster.

__device__ inline Address address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

/// The same value, which the compiler will keep in a register and not work out anew, slowly, in each loop.
__device__ inline unsigned keep_in_register(unsigned value) { return __shfl_xor_sync(~0U, value, 0); }
/// For a pointer that all lanes share.
template <class T>
__device__ T* keep_in_register(T* shared) {
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_sync(~0U, address_of(shared), 0)));
}

/// A block's named barriers, for `threads` of which some only arrive and the others wait.
__device__ inline void bar_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void bar_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Transposes 8 x 8 numbers of 16 bits, of which lane l has two from row l / 4.
__device__ inline std::uint32_t movmatrix(std::uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

/// sums [16, 8] += a [16, 16] b [16, 8]. Lane l holds rows l / 4 (x, y) and l / 4 + 8 (z, w) of the sums, in
/// columns l % 4 * 2 and the next.
template <Format format>
__device__ void mma(float4& sums, const uint4& a, uint2 b) {
#if __CUDA_ARCH__ < 800
  const auto half_of_k = [&](std::uint32_t upper, std::uint32_t lower, std::uint32_t of_b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
        : "r"(upper), "r"(lower), "r"(of_b));
  };
  half_of_k(a.x, a.y, b.x);
  half_of_k(a.z, a.w, b.y);
#else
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
#endif
}

// The compiler would guard these with a branch, which costs a lone warp more than the access.
#define TRAINER_IF(instruction, operand) \
  "{ .reg .pred p; setp.ne.u32 p, %" #operand ", 0; @p " instruction "; }"

__device__ inline void prefetch_l2_if(bool condition, const void* global) {
  asm volatile(TRAINER_IF("prefetch.global.L2 [%0]", 1)::"l"(__cvta_generic_to_global(global)),
               "r"(+condition));
}

/// Of 4, 8 or 16 bytes.
template <class T>
__device__ void st_if(bool condition, void* global, const T& value) {
  Vector<std::uint32_t, sizeof(T) / 4> words;
  memcpy(&words, &value, sizeof(T));
  const std::size_t to = __cvta_generic_to_global(global);
  if constexpr (sizeof(T) == 4) {
    asm volatile(TRAINER_IF("st.global.b32 [%0], %2", 1)::"l"(to), "r"(+condition), "r"(words[0]));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile(TRAINER_IF("st.global.v2.b32 [%0], {%2, %3}", 1)::"l"(to), "r"(+condition), "r"(words[0]),
                 "r"(words[1]));
  } else {
    asm volatile(TRAINER_IF("st.global.v4.b32 [%0], {%2, %3, %4, %5}", 1)::"l"(to), "r"(+condition),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
  }
}
#undef TRAINER_IF

// Accesses that another block may race with. Each 64-bit word is read or written as a whole.

__device__ inline ulonglong2 ld_relaxed(const void* from) {
  ulonglong2 words;
  asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(words.x), "=l"(words.y)
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  return words;
}
__device__ inline void st_relaxed(void* to, std::uint64_t word) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(__cvta_generic_to_global(to)), "l"(word)
               : "memory");
}
__device__ inline void st_relaxed(void* to, std::uint64_t first, std::uint64_t second) {
  asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(to)), "l"(first),
               "l"(second)
               : "memory");
}

// From Ampere on.

/// Starts a copy from global to shared memory; or unless `valid`, of zeros, without reading `from`.
template <class T>
__device__ void cp_async(bool valid, T* to, const T* from) {
#define TRAINER_CP_ASYNC(cache)                                             \
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async." cache      \
               ".shared.global [%0], [%1], %3, p; }" ::"r"(address_of(to)), \
               "l"(from), "r"(+valid), "n"(sizeof(T))                       \
               : "memory")
  if constexpr (sizeof(T) == 16) {
    TRAINER_CP_ASYNC("cg");
  } else {
    TRAINER_CP_ASYNC("ca");
  }
#undef TRAINER_CP_ASYNC
}
__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all of this thread's committed groups of copies but the newest `pending`.
template <int pending>
__device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

// Hopper alone.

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

/// Counts the bytes that st_async delivers. A phase ends when all that it expects have come.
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
  /// The bytes come from other blocks, so this acquires at the cluster's scope. A relaxed wait with a fence
  /// for shared memory alone is slower: that fence also waits for the thread's cp.async.
  __device__ void wait(int phase) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 done, [%0], %1;"
        " @!done bra again; }" ::"r"(address_of(this)),
        "r"(phase & 1)
        : "memory");
  }

 private:
  std::uint64_t state_;
};

/// Stores into a peer's shared memory, and counts the bytes in its mbarrier. Both are named by this block's
/// own.
template <int count>
__device__ void st_async(Address peer, const void* to, const Vector<std::uint32_t, count>& words,
                         const Mbarrier& mbarrier) {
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
