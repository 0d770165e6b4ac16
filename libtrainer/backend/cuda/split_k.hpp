#pragma once

#include <cstdint>

#include "matrix.hpp"

// A fault of cuBLASLt, seen in 13.1 on Hopper in 16 bits. Where its algorithm 66 splits a GEMM's sum over k,
// each split gets k / splits terms, rounded down and then up to whole tiles. If that quotient is whole tiles
// already, nobody sums the remainder, and the call reports success.
namespace trainer::internal::cuda {

inline constexpr int faulty_split_k_algorithm = 66;

constexpr bool split_drops_terms(std::int64_t k, int splits, Format format) {
  constexpr int tile_bytes = 128;
  return k % splits != 0 && k / splits % (tile_bytes / size_of(format)) == 0;
}

/// For a GEMM whose splits we can't see, as cuDNN's. No card has more multiprocessors to give one each, and
/// the shortest split that was seen had 1,280 terms.
constexpr bool may_drop_terms(std::int64_t k, Format format) {
  constexpr int max_splits = 192;
  constexpr std::int64_t shortest_split = 1024;
  for (int splits = 2; format != Format::fp32 && splits <= max_splits && splits * shortest_split <= k;
       ++splits) {
    if (split_drops_terms(k, splits, format)) return true;
  }
  return false;
}

}  // namespace trainer::internal::cuda
