// Vector loads and stores of every type, with the bits of the scalar `convert`.

#if defined(TREADLE_CPU_CONVERT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_CONVERT_INL
#undef TREADLE_CPU_CONVERT_INL
#else
#define TREADLE_CPU_CONVERT_INL
#endif

#include <limits>
#include <type_traits>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

/// Whether the processor converts f16 itself, as IEEE 754 says.
inline constexpr bool native_f16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

inline constexpr std::int32_t exponent_mask = 0x7f800000;
inline constexpr std::int32_t canonical_nan = 0x7fffffff;

template <class T>
struct StorageOf {
  using type = T;
};
template <class Format>
struct StorageOf<SmallFloat<Format>> {
  using type = typename Format::Bits;
};
/// The lane type that holds a T's bits.
template <class T>
using Storage = typename StorageOf<T>::type;
template <class T>
using StorageTag = hn::Rebind<Storage<T>, FloatTag>;

TREADLE_MATH Real with_canonical_nan(Real x) {
  return select(is_nan(x), from_bits(ints(canonical_nan)), x);
}

template <class F>
TREADLE_MATH Real widen_code(Ints code) {
  constexpr std::int32_t rebias = (127 - F::bias) << 23;
  const Ints magnitude = hn::And(code, ints(F::magnitude_mask));
  const Real last_place = from_bits(ints(rebias - ((F::fraction_bits - 1) << 23)));
  const Real subnormal = Real(hn::ConvertTo(FloatTag(), magnitude)) * last_place;
  Ints wide = hn::Add(hn::ShiftLeft<23 - F::fraction_bits>(magnitude), ints(rebias));
  wide = hn::IfThenElse(hn::Lt(magnitude, ints(F::min_normal)), bits_of(subnormal), wide);
  if constexpr (F::has_infinity) {
    wide = hn::IfThenElse(hn::Eq(magnitude, ints(F::overflow)), ints(exponent_mask), wide);
  }
  wide = hn::Or(wide, hn::ShiftLeft<31 - F::magnitude_bits>(hn::Xor(code, magnitude)));
  return from_bits(
      hn::IfThenElse(hn::Gt(magnitude, ints(F::last_number)), ints(canonical_nan), wide));
}

/// A NaN's payload is not yet the one that `convert` gives: see `with_canonical_nan`.
template <class T>
TREADLE_MATH Real widen(hn::Vec<StorageTag<T>> raw) {
  if constexpr (std::is_same_v<T, float>) {
    return raw;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return hn::ConvertTo(FloatTag(), raw);
  } else if constexpr (std::is_integral_v<T>) {
    return hn::ConvertTo(FloatTag(), hn::PromoteTo(IntTag(), raw));
  } else if constexpr (std::is_same_v<T, bfloat16>) {
    return from_bits(hn::ShiftLeft<16>(hn::PromoteTo(IntTag(), raw)));
  } else if constexpr (std::is_same_v<T, half> && native_f16) {
    return hn::PromoteTo(FloatTag(), hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), raw));
  } else {
    return widen_code<numeric::FormatOf<T>>(hn::PromoteTo(IntTag(), raw));
  }
}

template <class T>
TREADLE_MATH Real load(const T* from) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, bfloat16>) {
    // A load into both halves of the vector leaves one instruction to do.
    const hn::ScalableTag<std::uint8_t> bytes;
    const auto places = hn::Add(hn::Mul(hn::Iota(IntTag(), 0), ints(0x02020000)), ints(0x01008080));
    return from_bits(hn::TableLookupBytesOr0(
        hn::LoadDup128(bytes, reinterpret_cast<const std::uint8_t*>(from)), places));
  }
#endif
  return widen<T>(hn::LoadU(StorageTag<T>(), reinterpret_cast<const Storage<T>*>(from)));
}

/// Reads only `count` elements, if that is less than a vector. The other lanes are 0.
template <class T>
TREADLE_MATH Real load(const T* from, std::int64_t count) {
  if (count >= Real::lanes) return load(from);
  return widen<T>(hn::LoadN(StorageTag<T>(), reinterpret_cast<const Storage<T>*>(from), count));
}

template <Rounding Mode>
TREADLE_MATH Real round_to_whole(Real x, Ints random) {
  if constexpr (Mode == Rounding::nearest_even) {
    return hn::Round(x.v);
  } else if constexpr (Mode == Rounding::toward_zero) {
    return hn::Trunc(x.v);
  } else if constexpr (Mode == Rounding::up) {
    return hn::Ceil(x.v);
  } else if constexpr (Mode == Rounding::down) {
    return hn::Floor(x.v);
  } else {
    const Real whole = hn::Trunc(x.v);
    const auto fraction = hn::ConvertTo(BitsTag(), (abs(x - whole) * 0x1p32F).v);
    const auto carries = hn::Gt(fraction, hn::Not(hn::BitCast(BitsTag(), random)));
    return select({hn::RebindMask(FloatTag(), carries)}, whole + copysign(1.0F, x), whole);
  }
}

/// The upper half of the result is the bf16.
template <Rounding Mode>
TREADLE_MATH Ints round_to_bf16(Real x, Ints random) {
  const Ints bits = bits_of(x);
  Ints increment = ints(0);
  if constexpr (Mode == Rounding::nearest_even) {
    increment = hn::Add(hn::And(hn::ShiftRight<16>(bits), ints(1)), ints(0x7fff));
  } else if constexpr (Mode == Rounding::up) {
    increment = hn::AndNot(hn::ShiftRight<31>(bits), ints(0xffff));
  } else if constexpr (Mode == Rounding::down) {
    increment = hn::And(hn::ShiftRight<31>(bits), ints(0xffff));
  } else if constexpr (Mode == Rounding::stochastic) {
    increment = hn::And(hn::ShiftRight<16>(random), ints(0xffff));
  }
  return bits_of(
      select(is_nan(x), from_bits(ints(canonical_nan)), from_bits(hn::Add(bits, increment))));
}

/// For formats with fewer exponent bits than f32. The value is scaled so that its last place in T
/// is 1; rounded to a whole number, it is then the code's low bits, subnormal or not.
template <class T, Rounding Mode>
TREADLE_MATH Ints round_to_code(Real x, Ints random) {
  using F = numeric::FormatOf<T>;
  constexpr std::int32_t lowest = (128 - F::bias) << 23;
  constexpr float largest = std::numeric_limits<T>::max();
  // Rounding toward zero never makes a finite value overflow.
  if constexpr (Mode == Rounding::toward_zero) {
    x = select(abs(x) < infinity, clamp(x, Real(-largest), Real(largest)), x);
  } else if constexpr (Mode == Rounding::up) {
    x = select(x > -infinity, at_least(x, Real(-largest)), x);
  } else if constexpr (Mode == Rounding::down) {
    x = select(x < infinity, at_most(x, Real(largest)), x);
  }
  const Ints exponent = hn::Max(hn::And(bits_of(x), ints(exponent_mask)), ints(lowest));
  const Real scale = from_bits(hn::Sub(
      hn::BitCast(IntTag(), hn::Set(BitsTag(), (254U + F::fraction_bits) << 23)), exponent));
  const Real whole = abs(round_to_whole<Mode>(x * scale, random));
  const Ints code = hn::Add(hn::ConvertInRangeTo(IntTag(), whole.v),
                            hn::ShiftRight<23 - F::fraction_bits>(hn::Sub(exponent, ints(lowest))));
  const Ints capped =
      hn::BitCast(IntTag(), hn::Min(hn::BitCast(BitsTag(), code), hn::Set(BitsTag(), F::overflow)));
  const Ints sign = hn::And(hn::ShiftRight<31>(bits_of(x)), ints(F::sign_mask));
  return bits_of(
      select(is_nan(x), from_bits(ints(F::magnitude_mask)), from_bits(hn::Or(capped, sign))));
}

/// A 32-bit lane that `pack` turns into a T.
template <class T, Rounding Mode>
TREADLE_MATH Ints narrow(Real x, Ints random) {
  if constexpr (std::is_same_v<T, float>) {
    return bits_of(x);
  } else if constexpr (std::is_integral_v<T>) {
    const Real number = hn::IfThenZeroElse(is_nan(x).m, x.v);
    if constexpr (Mode == Rounding::nearest_even) return hn::NearestInt(number.v);
    return hn::ConvertTo(IntTag(), round_to_whole<Mode>(number, random).v);
  } else if constexpr (std::is_same_v<T, bfloat16>) {
    return hn::ShiftRight<16>(round_to_bf16<Mode>(x, random));
  } else {
    return round_to_code<T, Mode>(x, random);
  }
}

template <class V>
TREADLE_MATH void put(V v, void* to, bool streaming) {
  using Tag = hn::DFromV<V>;
  auto* lanes = static_cast<hn::TFromD<Tag>*>(to);
  streaming ? hn::Stream(v, Tag(), lanes) : hn::StoreU(v, Tag(), lanes);
}

/// Stores four vectors of `narrow`'s results. Integers saturate here.
template <class T>
TREADLE_MATH void pack(const Ints (&codes)[4], T* to, bool streaming) {
  constexpr int lanes = Real::lanes;
  if constexpr (sizeof(T) == 4) {
    for (int i = 0; i < 4; ++i) put(codes[i], to + i * lanes, streaming);
  } else {
    using Short = std::conditional_t<std::is_same_v<T, half>, std::uint16_t, std::int16_t>;
    const auto low = hn::OrderedDemote2To(hn::ScalableTag<Short>(), codes[0], codes[1]);
    const auto high = hn::OrderedDemote2To(hn::ScalableTag<Short>(), codes[2], codes[3]);
    if constexpr (sizeof(T) == 2) {
      put(low, to, streaming);
      put(high, to + 2 * lanes, streaming);
    } else {
      put(hn::OrderedDemote2To(hn::ScalableTag<Storage<T>>(), low, high), to, streaming);
    }
  }
}

using ShortTag = hn::ScalableTag<std::int16_t>;
using Shorts = hn::Vec<ShortTag>;

/// Two vectors as f16, if `native_f16`. Highway itself rounds only to nearest.
template <Rounding Mode>
TREADLE_MATH Shorts to_halves([[maybe_unused]] Real low, [[maybe_unused]] Real high) {
  [[maybe_unused]] constexpr int mode = Mode == Rounding::nearest_even ? 0
                                        : Mode == Rounding::down       ? 1
                                        : Mode == Rounding::up         ? 2
                                                                       : 3;
  using Half = hn::Vec<hn::Half<ShortTag>>;
#if HWY_TARGET <= HWY_AVX3
  return hn::Combine(ShortTag(), Half{_mm512_maskz_cvtps_ph(0xffff, high.v.raw, mode)},
                     Half{_mm512_maskz_cvtps_ph(0xffff, low.v.raw, mode)});
#elif HWY_TARGET == HWY_AVX2
  return hn::Combine(ShortTag(), Half{_mm256_cvtps_ph(high.v.raw, mode)},
                     Half{_mm256_cvtps_ph(low.v.raw, mode)});
#else
  return hn::Combine(ShortTag(), Half{}, Half{});
#endif
}

/// An fp8 code is the top of an f16 (e4m3's after scaling), so most of its rounding can be done on
/// twice as many lanes at once.
template <class T, Rounding Mode>
TREADLE_MATH Shorts to_fp8(Real low, Real high) {
  using F = numeric::FormatOf<T>;
  constexpr int dropped = 10 - F::fraction_bits;
  const auto prepare = [](Real x) TREADLE_LAMBDA {
    // One bit stands for all below it, so that the way through f16 doesn't round twice.
    if constexpr (Mode == Rounding::nearest_even || !F::has_infinity) {
      const Ints below = ints(0x1ffff);
      x = from_bits(
          hn::AndNot(below, hn::Or(bits_of(x), hn::Add(hn::And(bits_of(x), below), below))));
    }
    return F::has_infinity ? x : x * 0x1p-8F;
  };
  const auto shorts = [](int value) TREADLE_LAMBDA {
    return hn::Set(ShortTag(), static_cast<std::int16_t>(value));
  };
  const Shorts halves = to_halves<Mode>(prepare(low), prepare(high));
  const Shorts magnitude = hn::And(halves, shorts(0x7fff));
  const Shorts negative = hn::ShiftRight<15>(halves);
  const Shorts toward_zero = Mode == Rounding::up ? negative
                             : Mode == Rounding::down
                                 ? hn::Not(negative)
                                 : shorts(Mode == Rounding::toward_zero ? -1 : 0);
  const Shorts increment = Mode == Rounding::nearest_even
                               ? hn::Add(hn::And(hn::ShiftRight<dropped>(magnitude), shorts(1)),
                                         shorts((1 << (dropped - 1)) - 1))
                               : hn::AndNot(toward_zero, shorts((1 << dropped) - 1));
  Shorts code = hn::ShiftRight<dropped>(hn::Add(magnitude, increment));
  if constexpr (!F::has_infinity) {
    const Shorts finite = hn::VecFromMask(ShortTag(), hn::Lt(magnitude, shorts(0x7c00)));
    code = hn::Min(code, hn::Add(shorts(F::overflow), hn::And(finite, toward_zero)));
  }
  return hn::IfThenElse(hn::Gt(magnitude, shorts(0x7c00)), shorts(F::magnitude_mask),
                        hn::Or(code, hn::And(negative, shorts(F::sign_mask))));
}

/// Rounds and stores four vectors.
template <class T, Rounding Mode>
TREADLE_MATH void store4(const Real (&x)[4], const Ints (&random)[4], T* to, bool streaming) {
  constexpr bool through_f16 = native_f16 && Mode != Rounding::stochastic && numeric::Small<T>;
  if constexpr (through_f16 && std::is_same_v<T, half>) {
    put(to_halves<Mode>(with_canonical_nan(x[0]), with_canonical_nan(x[1])), to, streaming);
    put(to_halves<Mode>(with_canonical_nan(x[2]), with_canonical_nan(x[3])), to + 2 * Real::lanes,
        streaming);
  } else if constexpr (through_f16 && sizeof(T) == 1) {
    put(hn::OrderedDemote2To(hn::ScalableTag<std::uint8_t>(), to_fp8<T, Mode>(x[0], x[1]),
                             to_fp8<T, Mode>(x[2], x[3])),
        to, streaming);
  } else {
    pack({narrow<T, Mode>(x[0], random[0]), narrow<T, Mode>(x[1], random[1]),
          narrow<T, Mode>(x[2], random[2]), narrow<T, Mode>(x[3], random[3])},
         to, streaming);
  }
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
