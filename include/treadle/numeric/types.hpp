// The value types bfloat16, half, e4m3, e5m2, e2m1 and e8m0, and `convert`.
// Every kernel includes this file, so it keeps to the lightest standard headers.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <limits>
#include <type_traits>
#include <typeindex>  // The smallest header that declares std::hash.

#include "treadle/numeric/config.hpp"
#include "treadle/numeric/format.hpp"
#include "treadle/numeric/generic.hpp"
#include "treadle/numeric/rounding.hpp"

namespace treadle {

/// A floating-point value narrower than float; use it through the aliases below.
///
/// It converts implicitly to float, and that is how it compares and mixes with other types:
/// `x * 2.0f` is a float. Arithmetic on two values of one 16-bit type gives that type.
template <class Format>
class SmallFloat {
 public:
  using Bits = typename Format::Bits;

  /// Uninitialised, as a float would be; `T{}` has all bits clear.
  SmallFloat() = default;

  /// Rounds once, to nearest even. Explicit from another small format.
  template <numeric::Number From>
  TREADLE_HOST_DEVICE constexpr explicit(numeric::Small<From>) SmallFloat(From x)
      : bits_(convert<SmallFloat>(x).bits_) {}

  TREADLE_HOST_DEVICE static constexpr SmallFloat from_bits(Bits bits) {
    SmallFloat x{};
    x.bits_ = static_cast<Bits>(bits & (Format::sign_mask | Format::magnitude_mask));
    return x;
  }

  TREADLE_HOST_DEVICE constexpr Bits bits() const { return bits_; }

  TREADLE_HOST_DEVICE constexpr operator float() const { return numeric::widen(*this); }

 private:
  Bits bits_;
};

using bfloat16 = SmallFloat<numeric::BF16>;
using half = SmallFloat<numeric::F16>;
using e4m3 = SmallFloat<numeric::E4M3>;  ///< No infinity; the largest value is 448.
using e5m2 = SmallFloat<numeric::E5M2>;
using e2m1 = SmallFloat<numeric::E2M1>;  ///< The low four bits of a byte; no infinity or NaN.
using e8m0 = SmallFloat<numeric::E8M0>;  ///< A power of two or NaN; no sign or zero.

namespace numeric {

template <class T>
concept SixteenBit = Small<T> && sizeof(T) == 2;

}  // namespace numeric

// The operators are templates so that they never convert an operand, which would make mixed
// expressions ambiguous. Float has over twice the precision of either type, so rounding its result
// again gives the correctly rounded one.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is an operator.
#define TREADLE_ARITHMETIC(op)                                        \
  template <numeric::SixteenBit T>                                    \
  TREADLE_HOST_DEVICE constexpr T operator op(T a, T b) {             \
    return static_cast<float>(a) op static_cast<float>(b);            \
  }                                                                   \
  template <numeric::SixteenBit T, numeric::Number Other>             \
  TREADLE_HOST_DEVICE constexpr T& operator op## = (T & a, Other b) { \
    return a = static_cast<float>(a) op b;                            \
  }
// NOLINTEND(bugprone-macro-parentheses)
TREADLE_ARITHMETIC(+)
TREADLE_ARITHMETIC(-)
TREADLE_ARITHMETIC(*)
TREADLE_ARITHMETIC(/)
#undef TREADLE_ARITHMETIC

template <numeric::SixteenBit T>
TREADLE_HOST_DEVICE constexpr T operator+(T x) {
  return x;
}

template <numeric::SixteenBit T>
TREADLE_HOST_DEVICE constexpr T operator-(T x) {
  return numeric::from_bits<T>(x.bits() ^ numeric::FormatOf<T>::sign_mask);
}

template <class Char, class Traits, class Format>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& out,
                                             SmallFloat<Format> x) {
  return out << static_cast<float>(x);
}

}  // namespace treadle

template <class Format>
struct std::hash<treadle::SmallFloat<Format>> {
  TREADLE_HOST_DEVICE constexpr std::size_t operator()(
      treadle::SmallFloat<Format> x) const noexcept {
    const std::size_t magnitude = x.bits() & Format::magnitude_mask;
    return magnitude == 0 ? 0 : magnitude | (x.bits() & Format::sign_mask);  // -0 equals +0.
  }
};

/// As for the built-in types, a special value that the format lacks has all bits clear.
template <class Format>
class std::numeric_limits<treadle::SmallFloat<Format>> {
  using T = treadle::SmallFloat<Format>;

  TREADLE_HOST_DEVICE static constexpr T code(typename Format::Word bits) {
    return treadle::numeric::from_bits<T>(bits);
  }

  static constexpr int log10_of_2 = 30103;  // In units of 1e-5.

 public:
  static constexpr bool is_specialized = true;
  static constexpr bool is_signed = Format::has_sign;
  static constexpr bool is_integer = false;
  static constexpr bool is_exact = false;
  static constexpr bool is_bounded = true;
  static constexpr bool is_modulo = false;
  static constexpr bool is_iec559 = std::is_same_v<T, treadle::half>;
  static constexpr bool has_infinity = Format::has_infinity;
  static constexpr bool has_quiet_NaN = Format::has_nan;
  static constexpr bool has_signaling_NaN = Format::has_infinity;
  static constexpr auto has_denorm = Format::has_zero ? std::denorm_present : std::denorm_absent;
  static constexpr bool has_denorm_loss = false;
  static constexpr bool traps = false;
  static constexpr bool tinyness_before = false;
  static constexpr auto round_style = std::round_to_nearest;

  static constexpr int radix = 2;
  static constexpr int digits = Format::fraction_bits + 1;
  static constexpr int digits10 = (digits - 1) * log10_of_2 / 100000;
  static constexpr int max_digits10 = digits * log10_of_2 / 100000 + 2;
  static constexpr int min_exponent = (Format::has_zero ? 2 : 1) - Format::bias;
  static constexpr int max_exponent =
      static_cast<int>(Format::max_finite >> Format::fraction_bits) - Format::bias + 1;
  static constexpr int min_exponent10 = (min_exponent - 1) * log10_of_2 / 100000;
  static constexpr int max_exponent10 = max_exponent * log10_of_2 / 100000;

  TREADLE_HOST_DEVICE static constexpr T min() noexcept { return code(Format::min_normal); }
  TREADLE_HOST_DEVICE static constexpr T max() noexcept { return code(Format::max_finite); }
  TREADLE_HOST_DEVICE static constexpr T lowest() noexcept {
    return is_signed ? code(Format::sign_mask | Format::max_finite) : min();
  }
  TREADLE_HOST_DEVICE static constexpr T denorm_min() noexcept {
    return Format::has_zero ? code(1) : min();
  }
  TREADLE_HOST_DEVICE static constexpr T epsilon() noexcept {
    constexpr T value = 1.0f / (1 << Format::fraction_bits);
    return value;
  }
  TREADLE_HOST_DEVICE static constexpr T round_error() noexcept { return 0.5f; }
  TREADLE_HOST_DEVICE static constexpr T infinity() noexcept {
    return code(has_infinity ? Format::overflow : 0);
  }
  TREADLE_HOST_DEVICE static constexpr T quiet_NaN() noexcept {
    return code(has_quiet_NaN ? Format::magnitude_mask : 0);
  }
  TREADLE_HOST_DEVICE static constexpr T signaling_NaN() noexcept {
    return code(has_signaling_NaN ? Format::overflow + 1 : 0);
  }
};
