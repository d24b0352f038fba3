// The rounding core. Every inexact conversion splits a magnitude at the result's last place,
// rounds it and caps it. All of it is integer arithmetic with selects in place of branches: the
// floating-point environment can't reach it, and a kernel hoists what depends only on the mode.
#pragma once

#include <cstdint>

#include "treadle/numeric/config.hpp"
#include "treadle/numeric/rounding.hpp"

namespace treadle::numeric {

/// A conversion's options. `random` counts only when `rounding` is stochastic.
struct Mode {
  Rounding rounding;
  Overflow overflow;
  std::uint32_t random;
};

template <class Word>
inline constexpr int word_bits = 8 * static_cast<int>(sizeof(Word));

// std::min and std::max are host functions to nvcc.
template <class T>
TREADLE_HOST_DEVICE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TREADLE_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

/// Requires x != 0.
template <class Word>
TREADLE_HOST_DEVICE constexpr int leading_zeros(Word x) {
#ifdef __CUDA_ARCH__
  if (!__builtin_is_constant_evaluated()) {
    return sizeof(Word) == 8 ? __clzll(static_cast<long long>(x)) : __clz(static_cast<int>(x));
  }
  int count = word_bits<Word>;
  for (; x != 0; x >>= 1) --count;
  return count;
#else
  return sizeof(Word) == 8 ? __builtin_clzll(x) : __builtin_clz(static_cast<unsigned>(x));
#endif
}

/// A magnitude in fixed point, in units of the result's last place.
template <class Word>
struct Split {
  Word kept;
  Word discarded;  ///< The top bit is worth one half.
};

/// x / 2^shift, for 0 < shift < the word's width.
template <class Word>
TREADLE_HOST_DEVICE constexpr Split<Word> split(Word x, int shift) {
  return {x >> shift, x << (word_bits<Word> - shift)};
}

/// x / 2^shift for any shift > 0, as exactly as `rounding` needs it. x's top bit must be clear.
template <class Word>
TREADLE_HOST_DEVICE constexpr Split<Word> split_far(Word x, int shift, Rounding rounding) {
  constexpr int width = word_bits<Word>;
  // After a whole word's shift, x is below one half and no bit of it is lost yet, which is all that
  // the other modes ask. Only stochastic rounding cares how far below.
  shift = smaller(shift, rounding == Rounding::stochastic ? 2 * width - 1 : width);
#ifdef __CUDA_ARCH__
  if constexpr (width == 32) {  // Two 32-bit funnel shifts.
    const std::uint64_t both = (std::uint64_t{x} << 32) >> shift;
    return {static_cast<Word>(both >> 32), static_cast<Word>(both)};
  }
#endif
  const int first = smaller(shift, width);
  return {x >> smaller(shift, width - 1), (x << (width - first)) >> (shift - first)};
}

/// Whether the mode takes every inexact magnitude of this sign up.
TREADLE_HOST_DEVICE constexpr bool always_grows(Rounding rounding, bool negative) {
  return rounding == (negative ? Rounding::down : Rounding::up);
}

/// Whether the mode takes every inexact magnitude of this sign down.
TREADLE_HOST_DEVICE constexpr bool never_grows(Rounding rounding, bool negative) {
  return rounding == Rounding::toward_zero || always_grows(rounding, !negative);
}

/// `x.kept` or the integer after it. A mode is an amount added to the discarded part: the
/// magnitude grows when that sum carries.
template <class Word>
TREADLE_HOST_DEVICE constexpr Word round_split(Split<Word> x, bool negative, Mode mode) {
  constexpr Word ones = ~Word{0};
  const bool nearest = mode.rounding == Rounding::nearest_even;
  const Word random = Word{mode.random} << (word_bits<Word> - 32);
  const Word undirected = nearest ? ones / 2 : mode.rounding == Rounding::stochastic ? random : 0;
  const Word if_positive = always_grows(mode.rounding, false) ? ones : undirected;
  const Word if_negative = always_grows(mode.rounding, true) ? ones : undirected;
  const Word tie_break = x.kept & (nearest ? 1 : 0);
  const Word sum = x.discarded + (negative ? if_negative : if_positive) + tie_break;
  return x.kept + (sum < x.discarded ? 1 : 0);
}

/// The magnitude that an infinite input gets in format F.
template <class F>
TREADLE_HOST_DEVICE constexpr typename F::Word infinite_cap(Mode mode) {
  return mode.overflow == Overflow::saturate ? F::max_finite : F::overflow;
}

/// The largest magnitude that a finite input may get in format F.
template <class F>
TREADLE_HOST_DEVICE constexpr typename F::Word finite_cap(bool negative, Mode mode) {
  const auto if_positive =
      never_grows(mode.rounding, false) ? F::max_finite : infinite_cap<F>(mode);
  const auto if_negative = never_grows(mode.rounding, true) ? F::max_finite : infinite_cap<F>(mode);
  return negative ? if_negative : if_positive;
}

}  // namespace treadle::numeric
