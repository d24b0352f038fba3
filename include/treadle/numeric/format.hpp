// Descriptions of the floating-point formats, and access to a value's bits.
#pragma once

#include <cstdint>
#include <type_traits>

#include "treadle/numeric/config.hpp"

namespace treadle {

template <class Format>
class SmallFloat;

namespace numeric {

/// Which codes of a format are not finite numbers.
enum class Specials : std::uint8_t {
  ieee,      ///< The top exponent holds infinity and the NaNs.
  nan_only,  ///< The all-ones magnitude is NaN.
  none,
};

/// A binary format: sign, exponent, fraction. The constants that are codes have no sign bit.
template <class Storage, int ExponentBits, int FractionBits, Specials S, bool Signed = true>
struct Format {
  using Bits = Storage;
  /// The type to compute in: narrower ones would only be promoted to int.
  using Word = std::conditional_t<sizeof(Bits) == 8, std::uint64_t, std::uint32_t>;

  static constexpr int exponent_bits = ExponentBits;
  static constexpr int fraction_bits = FractionBits;
  static constexpr int magnitude_bits = ExponentBits + FractionBits;
  static constexpr int width = magnitude_bits + (Signed ? 1 : 0);
  static constexpr int bias = (1 << (ExponentBits - 1)) - 1;

  static constexpr bool has_sign = Signed;
  static constexpr bool has_infinity = S == Specials::ieee;
  static constexpr bool has_nan = S != Specials::none;
  /// Without fraction bits, exponent 0 is one more power of two: no zero and no subnormals.
  static constexpr bool has_zero = FractionBits > 0;

  static constexpr Word sign_mask = Signed ? Word{1} << magnitude_bits : 0;
  static constexpr Word magnitude_mask = (Word{1} << magnitude_bits) - 1;
  static constexpr Word fraction_mask = (Word{1} << FractionBits) - 1;
  static constexpr Word min_normal = has_zero ? fraction_mask + 1 : 0;
  /// Infinity, or what stands in for it: NaN if there is one, or else the largest value.
  static constexpr Word overflow = has_infinity ? magnitude_mask - fraction_mask : magnitude_mask;
  static constexpr Word max_finite = has_nan ? overflow - 1 : overflow;
  /// Every magnitude above this one is a NaN.
  static constexpr Word last_number = has_infinity ? overflow : max_finite;
};

// Structs, not aliases, so that diagnostics and kernel names stay readable.
struct F64 : Format<std::uint64_t, 11, 52, Specials::ieee> {};
struct F32 : Format<std::uint32_t, 8, 23, Specials::ieee> {};
struct BF16 : Format<std::uint16_t, 8, 7, Specials::ieee> {};
struct F16 : Format<std::uint16_t, 5, 10, Specials::ieee> {};
struct E5M2 : Format<std::uint8_t, 5, 2, Specials::ieee> {};
struct E4M3 : Format<std::uint8_t, 4, 3, Specials::nan_only> {};
struct E2M1 : Format<std::uint8_t, 2, 1, Specials::none> {};
struct E8M0 : Format<std::uint8_t, 8, 0, Specials::nan_only, false> {};

template <class T>
struct FormatTrait {};
template <>
struct FormatTrait<double> {
  using type = F64;
};
template <>
struct FormatTrait<float> {
  using type = F32;
};
template <class F>
struct FormatTrait<SmallFloat<F>> {
  using type = F;
};

template <class T>
using FormatOf = typename FormatTrait<T>::type;

template <class T>
concept Floating = requires { typename FormatTrait<T>::type; };
template <class T>
concept Small = Floating<T> && !std::is_floating_point_v<T>;
template <class T>
concept Integer = std::is_integral_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8;
/// The types that `convert` takes and gives.
template <class T>
concept Number = Floating<T> || Integer<T>;

// The built-in, because nvcc lets device code call std::bit_cast only with an extra flag.
template <Floating T>
TREADLE_HOST_DEVICE constexpr typename FormatOf<T>::Word to_bits(T x) {
  if constexpr (Small<T>) {
    return x.bits();
  } else {
    return __builtin_bit_cast(typename FormatOf<T>::Bits, x);
  }
}

template <Floating T>
TREADLE_HOST_DEVICE constexpr T from_bits(typename FormatOf<T>::Word bits) {
  if constexpr (Small<T>) {
    return T::from_bits(static_cast<typename FormatOf<T>::Bits>(bits));
  } else {
    return __builtin_bit_cast(T, bits);
  }
}

/// Looks at the bits, so fast-math flags don't fold it to false.
template <Floating T>
TREADLE_HOST_DEVICE constexpr bool is_nan(T x) {
  return (to_bits(x) & FormatOf<T>::magnitude_mask) > FormatOf<T>::last_number;
}

}  // namespace numeric
}  // namespace treadle
