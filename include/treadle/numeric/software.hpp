// Each kind of conversion, in terms of the rounding core. These define the results: a hardware
// instruction may replace one only where it gives the same bits.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "treadle/numeric/config.hpp"
#include "treadle/numeric/core.hpp"
#include "treadle/numeric/format.hpp"

namespace treadle::numeric {

/// 32 bits unless either type has 64.
template <class A, class B>
using WordFor = std::conditional_t<sizeof(A) == 8 || sizeof(B) == 8, std::uint64_t, std::uint32_t>;

// Variables, because numeric_limits' functions are host functions to nvcc.
template <Integer T>
inline constexpr T integer_min = std::numeric_limits<T>::min();
template <Integer T>
inline constexpr T integer_max = std::numeric_limits<T>::max();

template <Number T>
TREADLE_HOST_DEVICE constexpr bool is_negative(T x) {
  if constexpr (Floating<T>) {
    return (to_bits(x) & FormatOf<T>::sign_mask) != 0;
  } else if constexpr (std::is_signed_v<T>) {
    return x < 0;
  } else {
    return false;
  }
}

template <class Word, Integer T>
TREADLE_HOST_DEVICE constexpr Word magnitude_of(T x) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number, and must be sign-extended.
  const auto bits = static_cast<Word>(x);
  return is_negative(x) ? 0 - bits : bits;
}

/// The integer nearest to a sign and a magnitude.
template <Integer To, class Word>
TREADLE_HOST_DEVICE constexpr To clamp_to_integer(bool negative, Word magnitude) {
  constexpr auto if_positive = static_cast<Word>(integer_max<To>);
  constexpr Word if_negative = std::is_signed_v<To> ? if_positive + 1 : 0;
  const Word clamped = smaller(magnitude, negative ? if_negative : if_positive);
  return static_cast<To>(negative ? 0 - clamped : clamped);
}

/// Applies `overflow` to a value that is already in its final format.
template <Floating T>
TREADLE_HOST_DEVICE constexpr T clamp_infinity(T x, Overflow overflow) {
  using F = FormatOf<T>;
  const auto bits = to_bits(x);
  const bool infinite = F::has_infinity && (bits & F::magnitude_mask) == F::overflow;
  return from_bits<T>(bits - (infinite ? F::overflow - infinite_cap<F>(overflow) : 0));
}

/// A small format to float, which holds all their values exactly.
template <Small From>
TREADLE_HOST_DEVICE constexpr float widen_small(From x) {
  using F = FormatOf<From>;
  constexpr int shift = F32::fraction_bits - F::fraction_bits;
  const std::uint32_t bits = x.bits();
  if constexpr (std::is_same_v<F, BF16>) {
    return from_bits<float>(bits << shift);
  } else if constexpr (std::is_same_v<F, E8M0>) {
    // Code 0 is a subnormal float. The NaN is CUDA's, which passes through bfloat16.
    return from_bits<float>(is_nan(x) ? 0x7fff0000 : larger(bits << shift, F32::min_normal / 2));
  } else {
    constexpr std::uint32_t rebias = (F32::bias - F::bias) << F32::fraction_bits;
    constexpr float last_place =
        from_bits<float>(rebias - ((F::fraction_bits - 1) << F32::fraction_bits));
    const std::uint32_t magnitude = bits & F::magnitude_mask;
    // Exact, with normal operands and result, so no rounding mode or flushing changes it.
    const float subnormal = static_cast<float>(static_cast<std::int32_t>(magnitude)) * last_place;
    std::uint32_t wide = (magnitude << shift) + rebias;
    wide = magnitude < F::min_normal ? to_bits(subnormal) : wide;
    if constexpr (F::has_infinity) wide = magnitude == F::overflow ? F32::overflow : wide;
    wide |= (bits & F::sign_mask) << (F32::magnitude_bits - F::magnitude_bits);
    return from_bits<float>(is_nan(x) ? F32::magnitude_mask : wide);
  }
}

/// Rounds magnitude * 2^exponent, which must be zero or at least To's smallest normal value.
template <Floating To, class Word>
TREADLE_HOST_DEVICE constexpr To round_scaled(bool negative, Word magnitude, int exponent,
                                              Mode mode) {
  using T = FormatOf<To>;
  constexpr int top = word_bits<Word> - 1;
  negative = negative && T::has_sign;
  const int zeros = leading_zeros(magnitude | 1);
  Split<Word> parts = split<Word>(magnitude << zeros, top - T::fraction_bits);
  // One less than the exponent field, since the leading one adds to it.
  parts.kept += static_cast<Word>(exponent + top - zeros + T::bias - 1) << T::fraction_bits;
  const Word code =
      smaller<Word>(round_split(parts, negative, mode), finite_cap<T>(negative, mode));
  return from_bits<To>(static_cast<typename T::Word>(magnitude == 0 ? 0 : code) |
                       (negative ? T::sign_mask : 0));
}

/// A finite magnitude of format F as significand * 2^exponent.
template <class F>
struct Scaled {
  typename F::Word significand;
  int exponent;
};

template <class F>
TREADLE_HOST_DEVICE constexpr Scaled<F> unpack(typename F::Word magnitude) {
  const int field = larger(static_cast<int>(magnitude >> F::fraction_bits), 1);
  return {magnitude - (static_cast<typename F::Word>(field - 1) << F::fraction_bits),
          field - F::bias - F::fraction_bits};
}

/// Float to double. A NaN keeps its sign and payload, and becomes quiet.
template <Floating To>
TREADLE_HOST_DEVICE constexpr To widen_float(float x, Mode mode) {
  using T = FormatOf<To>;
  using Word = typename T::Word;
  const std::uint32_t magnitude = to_bits(x) & F32::magnitude_mask;
  if (magnitude <= F32::max_finite) {
    const Scaled<F32> scaled = unpack<F32>(magnitude);
    return round_scaled<To, Word>(is_negative(x), scaled.significand, scaled.exponent, mode);
  }
  const Word payload = Word{magnitude} << (T::fraction_bits - F32::fraction_bits);
  const Word code =
      is_nan(x) ? T::overflow | T::min_normal / 2 | payload : infinite_cap<T>(mode.overflow);
  return from_bits<To>(code | (is_negative(x) ? T::sign_mask : 0));
}

/// Splits a magnitude of format F so that the kept part is a code of the narrower format T. The
/// exponent stays above the fraction, where rounding carries into it.
template <class T, class F, class Word>
TREADLE_HOST_DEVICE constexpr Split<Word> split_code(Word magnitude, Rounding rounding) {
  constexpr int shift = F::fraction_bits - T::fraction_bits;
  constexpr int rebias = F::bias - T::bias;
  if constexpr (!T::has_zero && rebias == 0) {
    // T's first binade is the upper half of F's subnormals; anything lower gets the first code.
    const Word in_first = larger(2 * magnitude, Word{F::min_normal}) - F::min_normal;
    return split(magnitude < F::min_normal ? in_first : magnitude, shift);
  } else if constexpr (!T::has_zero || rebias == 0) {
    constexpr Word first = Word{rebias} << F::fraction_bits;
    return split(larger(magnitude, first) - first, shift);
  } else {
    // T's normal values need only a lower exponent field. For its subnormals, which that would take
    // below 1, the bare significand is shifted further. F's own subnormals are shifted out whole.
    static_assert(rebias >= 2 * word_bits<Word>);
    using Signed = std::make_signed_t<Word>;
    const auto lowered = static_cast<Signed>(magnitude - (Word{rebias} << F::fraction_bits));
    const Word significand = smaller(magnitude, (magnitude & F::fraction_mask) | F::min_normal);
    const int field = static_cast<int>(magnitude >> F::fraction_bits);
    return split_far(static_cast<Word>(larger(lowered, static_cast<Signed>(significand))),
                     larger(shift + rebias + 1 - field, shift), rounding);
  }
}

/// The code that a NaN gets in the narrower format T. It follows NVIDIA's GPUs, which keep the sign
/// and payload only from double. In e2m1, which has no NaN, all-ones is +6.
template <class T, class F>
TREADLE_HOST_DEVICE constexpr typename T::Word narrow_nan(typename F::Word bits) {
  if constexpr (F::width == 64 && T::width >= 16) {
    const auto payload = (bits & F::fraction_mask) >> (F::fraction_bits - T::fraction_bits);
    return ((bits & F::sign_mask) != 0 ? T::sign_mask : 0) | T::overflow | T::min_normal / 2 |
           static_cast<typename T::Word>(payload);
  } else {
    return T::magnitude_mask;
  }
}

/// Float or double to a narrower floating-point format.
template <Floating To, Floating From>
TREADLE_HOST_DEVICE constexpr To narrow(From x, Mode mode) {
  using F = FormatOf<From>;
  using T = FormatOf<To>;
  using Word = typename F::Word;
  const bool negative = T::has_sign && is_negative(x);
  const Word magnitude = to_bits(x) & F::magnitude_mask;
  const Word rounded = round_split(split_code<T, F>(magnitude, mode.rounding), negative, mode);
  const Word if_infinite = infinite_cap<T>(mode.overflow);
  const Word if_finite = finite_cap<T>(negative, mode);
  const Word cap = magnitude == F::overflow ? if_infinite : if_finite;
  const auto code =
      static_cast<typename T::Word>(smaller(rounded, cap)) | (negative ? T::sign_mask : 0);
  return from_bits<To>(is_nan(x) ? narrow_nan<T, F>(to_bits(x)) : code);
}

/// Float or double to an integer. NaN gives 0.
template <Integer To, Floating From>
TREADLE_HOST_DEVICE constexpr To round_to_integer(From x, Mode mode) {
  using F = FormatOf<From>;
  using Word = WordFor<To, From>;
  const bool negative = is_negative(x);
  const Scaled<F> scaled = unpack<F>(to_bits(x) & F::magnitude_mask);
  Word magnitude = round_split(
      split_far(scaled.significand, larger(-scaled.exponent, 1), mode.rounding), negative, mode);
  // From exponent 0 on there is nothing to round, and the line above gave half the significand.
  // That is enough to saturate the narrow types.
  if constexpr (word_bits<To> >= F::fraction_bits) {
    constexpr int room = word_bits<Word> - 1 - F::fraction_bits;
    const Word whole = Word{scaled.significand} << smaller(larger(scaled.exponent, 0), room);
    magnitude = scaled.exponent < 0 ? magnitude : scaled.exponent <= room ? whole : ~Word{0};
  }
  return clamp_to_integer<To>(negative, is_nan(x) ? Word{0} : magnitude);
}

/// Any conversion whose source is float, double or an integer.
template <Number To, Number From>
TREADLE_HOST_DEVICE constexpr To convert_in_software(From x, Mode mode) {
  using Word = WordFor<To, From>;
  if constexpr (Integer<From> && Integer<To>) {
    return clamp_to_integer<To>(is_negative(x), magnitude_of<Word>(x));
  } else if constexpr (Integer<From>) {
    return round_scaled<To>(is_negative(x), magnitude_of<Word>(x), 0, mode);
  } else if constexpr (Integer<To>) {
    return round_to_integer<To>(x, mode);
  } else if constexpr (sizeof(To) < sizeof(From)) {
    return narrow<To>(x, mode);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return widen_float<To>(x, mode);
  } else {
    return clamp_infinity(x, mode.overflow);
  }
}

}  // namespace treadle::numeric
