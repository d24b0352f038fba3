#pragma once

// The shared formulas of math/, on one value a thread.

#include <cstdint>
#include <type_traits>

#include "gpu/divisor.hpp"
#include "math/dispatch.hpp"
#include "platform.hpp"

#define TREADLE_MATH TREADLE_DEVICE

namespace treadle::detail::gpu {

using Real = float;

template <class T>
TREADLE_DEVICE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
TREADLE_DEVICE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// For double and int64; the platform has those for float.
template <class T>
TREADLE_DEVICE T fma(T a, T b, T c) {
  return a * b + c;
}
template <class T>
TREADLE_DEVICE T abs(T x) {
  return x < 0 ? -x : x;
}
template <class T>
TREADLE_DEVICE T at_most(T x, T limit) {
  return limit < x ? limit : x;
}
template <class T>
TREADLE_DEVICE T at_least(T x, T limit) {
  return limit > x ? limit : x;
}
TREADLE_DEVICE std::int64_t nearest(std::int64_t x) { return x; }

/// For x >= 0.
template <class Int>
TREADLE_DEVICE Int divide(std::type_identity_t<Int> x, const Divisor<Int>& divisor) {
  const auto bits = static_cast<typename Divisor<Int>::Bits>(x);
  return static_cast<Int>((multiply_high(bits, divisor.magic) + bits) >> divisor.shift);
}

TREADLE_DEVICE float low_bits_as_exponent(float x) {
  return numeric::from_bits<float>(numeric::to_bits(x) << 23);
}

TREADLE_DEVICE float split(float x, float& exponent) {
  const std::uint32_t bits = numeric::to_bits(x);
  const std::int32_t whole = static_cast<std::int32_t>(bits - numeric::to_bits(0.707106781F)) >> 23;
  exponent = static_cast<float>(whole);
  return numeric::from_bits<float>(bits - (static_cast<std::uint32_t>(whole) << 23));
}

#include "math/elementary-inl.hpp"
#include "math/functions-inl.hpp"

}  // namespace treadle::detail::gpu
