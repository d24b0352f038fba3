// Highway's vectors with operators, and with the meaning that math/ asks for where Highway's
// differs. This header is compiled once for each instruction set.

#if defined(TREADLE_CPU_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_SIMD_INL
#undef TREADLE_CPU_SIMD_INL
#else
#define TREADLE_CPU_SIMD_INL
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/kernels.hpp"
#include "math/dispatch.hpp"

/// The instance of `function` for one of the targets that the build enables.
#define TREADLE_FOR_TARGET(target, function)                    \
  [&]() -> decltype(&HWY_STATIC_DISPATCH(function)) {           \
    if ((target) == HWY_AVX3) return HWY_CHOOSE_AVX3(function); \
    if ((target) == HWY_AVX2) return HWY_CHOOSE_AVX2(function); \
    return &HWY_STATIC_DISPATCH(function);                      \
  }()

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#undef TREADLE_MATH
#define TREADLE_MATH HWY_ATTR HWY_INLINE
#define TREADLE_LAMBDA HWY_ATTR __attribute__((always_inline))

template <class T>
struct Condition {
  hn::Mask<hn::ScalableTag<T>> m;

  friend TREADLE_MATH Condition operator&(Condition a, Condition b) { return {hn::And(a.m, b.m)}; }
  friend TREADLE_MATH Condition operator|(Condition a, Condition b) { return {hn::Or(a.m, b.m)}; }
  friend TREADLE_MATH Condition operator!(Condition a) { return {hn::Not(a.m)}; }
};

template <class T>
struct Vector {
  using Tag = hn::ScalableTag<T>;
  using Mask = Condition<T>;
  static constexpr int lanes = HWY_LANES(T);

  Vector() = default;
  TREADLE_MATH Vector(hn::Vec<Tag> lanes) : v(lanes) {}
  TREADLE_MATH Vector(T value) : v(hn::Set(Tag(), value)) {}
  static TREADLE_MATH Vector load(const T* from) { return hn::LoadU(Tag(), from); }
  TREADLE_MATH void store(T* to) const { hn::StoreU(v, Tag(), to); }

  friend TREADLE_MATH Vector operator+(Vector a, Vector b) { return hn::Add(a.v, b.v); }
  friend TREADLE_MATH Vector operator-(Vector a, Vector b) { return hn::Sub(a.v, b.v); }
  friend TREADLE_MATH Vector operator*(Vector a, Vector b) { return hn::Mul(a.v, b.v); }
  friend TREADLE_MATH Vector operator/(Vector a, Vector b) { return hn::Div(a.v, b.v); }
  friend TREADLE_MATH Vector operator-(Vector a) { return hn::Neg(a.v); }
  friend TREADLE_MATH Mask operator<(Vector a, Vector b) { return {hn::Lt(a.v, b.v)}; }
  friend TREADLE_MATH Mask operator<=(Vector a, Vector b) { return {hn::Le(a.v, b.v)}; }
  friend TREADLE_MATH Mask operator>(Vector a, Vector b) { return {hn::Gt(a.v, b.v)}; }
  friend TREADLE_MATH Mask operator>=(Vector a, Vector b) { return {hn::Ge(a.v, b.v)}; }
  friend TREADLE_MATH Mask operator==(Vector a, Vector b) { return {hn::Eq(a.v, b.v)}; }
  friend TREADLE_MATH Mask operator!=(Vector a, Vector b) { return !(a == b); }

  friend TREADLE_MATH Vector select(Mask mask, Vector a, Vector b) {
    return hn::IfThenElse(mask.m, a.v, b.v);
  }
  friend TREADLE_MATH Mask is_nan(Vector x) { return {hn::IsNaN(x.v)}; }
  friend TREADLE_MATH Vector abs(Vector x) { return hn::Abs(x.v); }
  friend TREADLE_MATH Vector copysign(Vector x, Vector sign) { return hn::CopySign(x.v, sign.v); }
  friend TREADLE_MATH Vector nearest(Vector x) { return hn::Round(x.v); }
  friend TREADLE_MATH Vector sqrt(Vector x) { return hn::Sqrt(x.v); }

  // x86 gives the second operand if either is a NaN; other processors drop the NaN.
  friend TREADLE_MATH Vector at_most(Vector x, Vector limit) {
    return HWY_ARCH_X86 ? Vector(hn::Min(limit.v, x.v)) : select(limit < x, limit, x);
  }
  friend TREADLE_MATH Vector at_least(Vector x, Vector limit) {
    return HWY_ARCH_X86 ? Vector(hn::Max(limit.v, x.v)) : select(limit > x, limit, x);
  }

  friend TREADLE_MATH Vector fma(Vector a, Vector b, Vector c) {
    if constexpr (HWY_NATIVE_FMA || sizeof(T) == 8) {
      return hn::MulAdd(a.v, b.v, c.v);
    } else {
      // The product of two floats is exact in double.
      const hn::Repartition<double, Tag> wide;
      const hn::Half<Tag> half;
      const auto low = hn::MulAdd(hn::PromoteLowerTo(wide, a.v), hn::PromoteLowerTo(wide, b.v),
                                  hn::PromoteLowerTo(wide, c.v));
      const auto high = hn::MulAdd(hn::PromoteUpperTo(wide, a.v), hn::PromoteUpperTo(wide, b.v),
                                   hn::PromoteUpperTo(wide, c.v));
      return hn::Combine(Tag(), hn::DemoteTo(half, high), hn::DemoteTo(half, low));
    }
  }

  hn::Vec<Tag> v;
};

using Real = Vector<float>;
using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::ScalableTag<std::int32_t>;
using BitsTag = hn::ScalableTag<std::uint32_t>;
using Ints = hn::Vec<IntTag>;

TREADLE_MATH Ints ints(std::int32_t value) { return hn::Set(IntTag(), value); }
TREADLE_MATH Ints bits_of(Real x) { return hn::BitCast(IntTag(), x.v); }
TREADLE_MATH Real from_bits(Ints bits) { return hn::BitCast(FloatTag(), bits); }

TREADLE_MATH Real low_bits_as_exponent(Real x) { return from_bits(hn::ShiftLeft<23>(bits_of(x))); }

TREADLE_MATH Real split(Real x, Real& exponent) {
  const Ints whole = hn::ShiftRight<23>(hn::Sub(bits_of(x), bits_of(Real(0.707106781F))));
  exponent = hn::ConvertTo(FloatTag(), whole);
  return from_bits(hn::Sub(bits_of(x), hn::ShiftLeft<23>(whole)));
}

TREADLE_MATH Real quick_exp2(Real x) {
  x = at_most(at_least(x, Real(-127.0F)), Real(128.0F));
  constexpr float rounder = 0x1.8p23F + 127;  // Leaves a float's exponent in the sum's low bits.
  const Real shifted = x + rounder;
  const Real r = x - (shifted - rounder);
  const Real high = fma(fma(r, Real(0.0013264739F), Real(0.00967151672F)), r, Real(0.0555073358F));
  const Real p = fma(fma(fma(high, r, Real(0.240222424F)), r, Real(0.693147004F)), r, Real(1.0F));
  return p * low_bits_as_exponent(shifted);
}

TREADLE_MATH Real quick_reciprocal(Real x) { return Real(1.0F) / x; }

template <class T>
TREADLE_MATH void prefetch(const T* from, int count) {
  HWY_UNROLL(8)
  for (int i = 0; i < count * static_cast<int>(sizeof(T)); i += cache_line) {
    __builtin_prefetch(reinterpret_cast<const char*>(from) + i);
  }
}

/// Blocks alternate between loading and computing, and this keeps the memory busy meanwhile.
template <class T>
TREADLE_MATH void prefetch_ahead(const T* from, int count) {
  prefetch(reinterpret_cast<const char*>(from) + prefetch_distance, count * sizeof(T));
}

#include "math/elementary-inl.hpp"
#include "math/functions-inl.hpp"

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
