// Vectors, and the functions of gates. Part of vector_kernels.cpp.
//
// Highway's own Exp gives 0 for large inputs and for NaN in some releases. These saturate, pass NaN on, and
// keep their relative accuracy near zero.

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
using Vector = hn::Vec<hn::ScalableTag<float>>;
constexpr int lanes = hn::MaxLanes(floats);

HWY_INLINE Vector splat(float value) { return hn::Set(floats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(floats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, floats, to); }

/// Min and Max may drop a NaN; a comparison with one is false, which keeps it.
HWY_INLINE Vector clamp(Vector x, float bound) {
  x = hn::IfThenElse(x > splat(bound), splat(bound), x);
  return hn::IfThenElse(x < splat(-bound), splat(-bound), x);
}

/// exp(x) = power * (1 + rest), where power is a power of two.
struct Exponential {
  Vector power;
  Vector rest;
};

HWY_INLINE Exponential split_exponential(Vector x) {
  // Adding this rounds to an integer, and leaves that plus the exponent's bias in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  constexpr float ln2_high = 0x1.62e4p-1F;  // few enough bits for an exact product
  constexpr auto ln2_low = static_cast<float>(0.6931471805599453 - ln2_high);
  x = clamp(x, 87);
  const Vector biased = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Vector n = biased - rounder;
  const Vector r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));

  // Taylor's series, in pairs of terms to keep the chain of dependencies short.
  const Vector square = r * r;
  const Vector low = hn::MulAdd(r, splat(1.0F / 6), splat(1.0F / 2));
  const Vector middle = hn::MulAdd(r, splat(1.0F / 120), splat(1.0F / 24));
  const Vector high = hn::MulAdd(r, splat(1.0F / 5040), splat(1.0F / 720));
  const Vector series = hn::MulAdd(hn::MulAdd(high, square, middle), square, low);
  const auto bits = hn::BitCast(hn::RebindToUnsigned<hn::ScalableTag<float>>(), biased);
  return {hn::BitCast(floats, hn::ShiftLeft<23>(bits)), hn::MulAdd(series, square, r)};
}

HWY_INLINE Vector exp(Vector x) {
  const Exponential e = split_exponential(x);
  return hn::MulAdd(e.power, e.rest, e.power);
}

HWY_INLINE Vector sigmoid(Vector x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Vector tanh(Vector x) {
  const Exponential e = split_exponential(x + x);
  const Vector less_one = hn::MulAdd(e.power, e.rest, e.power - splat(1));
  return less_one / (less_one + splat(2));
}

/// The derivatives, from the functions' values.
HWY_INLINE Vector sigmoid_slope(Vector y) { return hn::NegMulAdd(y, y, y); }
HWY_INLINE Vector tanh_slope(Vector y) { return hn::NegMulAdd(y, y, splat(1)); }
