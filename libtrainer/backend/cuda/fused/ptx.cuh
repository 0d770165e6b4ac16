// The instructions of the tensor-core sweeps that CUDA C++ has no words for, under their names in the PTX
// manual. Those of Hopper alone are in hopper_ptx.cuh.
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

/// sums [16, 8] += a [16, 16] b [16, 8]. Lane l holds rows l / 4 (x, y) and l / 4 + 8 (z, w) of the sums, in
/// columns l % 4 * 2 and the next.
template <Format format>
__device__ void mma(float4& sums, const Words<4>& a, const Words<2>& b) {
#if __CUDA_ARCH__ < 800
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
  }
#else
#define TRAINER_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (format == Format::bf16) {
    TRAINER_MMA("bf16");
  } else {
    TRAINER_MMA("f16");
  }
#undef TRAINER_MMA
#endif
}

/// Makes the compiler finish a value here, and not after the wait that follows, or before the one just done.
__device__ inline void materialise(float& value) { asm volatile("" : "+f"(value)); }
__device__ inline void materialise(float4& v) {
  asm volatile("" : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w));
}

// The compiler would guard these with a branch, which costs a lone warp more than the access.
#define TRAINER_IF(instruction, operand) \
  "{ .reg .pred p; setp.ne.u32 p, %" #operand ", 0; @p " instruction "; }"

__device__ inline void prefetch_l2_if(bool condition, const void* global) {
  asm volatile(TRAINER_IF("prefetch.global.L2 [%0]", 1)::"l"(__cvta_generic_to_global(global)),
               "r"(+condition));
}

template <int count>
__device__ void st_if(bool condition, void* global, const Words<count>& all) {
  for_each_piece(all, [&](int offset, const auto& words) {
    const std::size_t to = __cvta_generic_to_global(global) + offset;
    if constexpr (count == 1) {
      asm volatile(TRAINER_IF("st.global.b32 [%0], %2", 1)::"l"(to), "r"(+condition), "r"(words[0]));
    } else if constexpr (count == 2) {
      asm volatile(TRAINER_IF("st.global.v2.b32 [%0], {%2, %3}", 1)::"l"(to), "r"(+condition), "r"(words[0]),
                   "r"(words[1]));
    } else {
      asm volatile(TRAINER_IF("st.global.v4.b32 [%0], {%2, %3, %4, %5}", 1)::"l"(to), "r"(+condition),
                   "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
    }
  });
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
__device__ void cp_async_if(bool condition, bool valid, T* to, const T* from) {
#define TRAINER_CP_ASYNC(cache, offset, bytes)                                                             \
  asm volatile("{ .reg .pred p, zeros; setp.ne.u32 p, %2, 0; setp.eq.u32 zeros, %3, 0; @p cp.async." cache \
               ".shared.global [%0 + %4], [%1 + %4], %5, zeros; }" ::"r"(address_of(to)),                  \
               "l"(from), "r"(+condition), "r"(+valid), "n"(offset), "n"(bytes)                            \
               : "memory")
  static_assert(sizeof(T) <= 32);
  if constexpr (sizeof(T) < 16) TRAINER_CP_ASYNC("ca", 0, sizeof(T));
  if constexpr (sizeof(T) >= 16) TRAINER_CP_ASYNC("cg", 0, 16);
  if constexpr (sizeof(T) == 32) TRAINER_CP_ASYNC("cg", 16, 16);
#undef TRAINER_CP_ASYNC
}
__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all of this thread's committed groups of copies but the newest `pending`.
template <int pending>
__device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace trainer::internal::cuda::ptx
