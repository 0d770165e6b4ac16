// 16-bit numbers in plain integer arithmetic, since C++20 has no types for them. Nothing here computes with a
// subnormal float, so the thread's flush-to-zero mode changes no result.
#include "conversion.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace trainer::internal::cpu {
namespace {

using std::bit_cast;
using std::uint32_t;

constexpr uint32_t sign_bit = 0x80000000U;
constexpr uint32_t infinity = 0x7F800000U;

/// Drops the lowest bits, rounding to the nearest even number. A carry into the exponent is right.
constexpr uint32_t shift_rounding(uint32_t bits, unsigned dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
}

struct Fp32 {
  using Stored = float;
  static float widen(float value) { return value; }
  static float narrow(float value) { return value; }
};

struct Bf16 {
  using Stored = std::uint16_t;
  static float widen(Stored value) { return bit_cast<float>(uint32_t{value} << 16U); }
  static Stored narrow(float value) {
    const auto bits = bit_cast<uint32_t>(value);
    return (bits & ~sign_bit) > infinity ? 0x7FC0U : shift_rounding(bits, 16);
  }
};

struct Fp16 {
  using Stored = std::uint16_t;
  static constexpr uint32_t bias_difference = (127U - 15U) << 23U;

  static float widen(Stored value) {
    const uint32_t magnitude = value & 0x7FFFU;
    const uint32_t bits = magnitude < 0x0400U   ? bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                          : magnitude < 0x7C00U ? (magnitude << 13U) + bias_difference
                                                : magnitude << 13U | infinity;
    return bit_cast<float>(bits | (uint32_t{value} << 16U & sign_bit));
  }
  static Stored narrow(float value) {
    const uint32_t sign = (bit_cast<uint32_t>(value) & sign_bit) >> 16U;
    const uint32_t magnitude = bit_cast<uint32_t>(value) & ~sign_bit;
    if (magnitude > infinity) return 0x7E00U;
    if (magnitude >= bit_cast<uint32_t>(0x1p16F)) return sign | 0x7C00U;
    if (magnitude >= bit_cast<uint32_t>(0x1p-14F))
      return sign | shift_rounding(magnitude - bias_difference, 13);
    // Floats from 0.5 on are as far apart as the subnormals of fp16, so the addition does the rounding.
    return sign | (bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - bit_cast<uint32_t>(0.5F));
  }
};

void with_format(Precision type, const auto& work) {
  if (type == Precision::bf16) return work(Bf16{});
  if (type == Precision::fp16) return work(Fp16{});
  work(Fp32{});
}

template <class From, class To>
void convert_range(const Conversion& conversion, std::size_t first, std::size_t end) {
  const auto* from = static_cast<const typename From::Stored*>(conversion.from);
  auto* to = static_cast<typename To::Stored*>(conversion.to);
  for (std::size_t i = first; i < end; ++i) {
    const float value = from != nullptr ? From::widen(from[i]) : 0;
    to[i] = To::narrow(conversion.add ? To::widen(to[i]) + value : value);
  }
}

}  // namespace

void convert(Machine& machine, const Conversion& conversion) {
  constexpr std::size_t run = 4096;
  machine.for_pieces(static_cast<int>(divide_up(conversion.count, run)), run, [&](Interval runs) {
    with_format(conversion.from_type, [&]<class From>(From) {
      with_format(conversion.to_type, [&]<class To>(To) {
        convert_range<From, To>(conversion, runs.first * run, std::min(runs.end() * run, conversion.count));
      });
    });
  });
}

}  // namespace trainer::internal::cpu
