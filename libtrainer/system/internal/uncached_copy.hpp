#pragma once

#include <algorithm>
#include <cstdint>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace trainer::internal {

/// Copies with non-temporal stores, where the processor has them. An ordinary store first reads the line that
/// it overwrites, which is a third of the traffic of a copy that is too large for the cache. This pays only
/// if successive copies fill whole lines. Other threads see them once the object is gone.
class UncachedCopier {
 public:
  UncachedCopier() = default;
  UncachedCopier(const UncachedCopier&) = delete;
  UncachedCopier& operator=(const UncachedCopier&) = delete;

#if defined(__SSE2__)
  ~UncachedCopier() { _mm_sfence(); }

  void copy(const std::uint32_t* from, int count, std::uint32_t* to) const {
    int i = 0;
    const auto copy_one = [&] { _mm_stream_si32(reinterpret_cast<int*>(to + i), static_cast<int>(from[i])); };
    for (; i < count && reinterpret_cast<std::uintptr_t>(to + i) % 16 != 0; ++i) copy_one();
    for (; i + 4 <= count; i += 4) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
    }
    for (; i < count; ++i) copy_one();
  }
#else
  void copy(const std::uint32_t* from, int count, std::uint32_t* to) const { std::copy_n(from, count, to); }
#endif
};

}  // namespace trainer::internal
