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

/// All ones if `rounding` is one of `Modes`, else zero. It looks up a bit because compilers turn
/// comparisons with the mode into branches, with a copy of the conversion behind each.
template <class Word, Rounding... Modes>
TREADLE_HOST_DEVICE constexpr Word mask_if(Rounding rounding) {
  constexpr unsigned modes = ((1U << static_cast<int>(Modes)) | ...);
  return Word{0} - ((modes >> static_cast<int>(rounding)) & 1);
}

/// `negative ? if_negative : if_positive`. Given that, compilers redo the operands' arithmetic for
/// every element, after the choice, though it depends only on the mode.
template <class Word>
TREADLE_HOST_DEVICE constexpr Word by_sign(bool negative, Word if_negative, Word if_positive) {
  return if_positive ^ ((if_positive ^ if_negative) & (Word{0} - negative));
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
  shift = smaller(shift, width + (mask_if<int, Rounding::stochastic>(rounding) & (width - 1)));
#ifdef __CUDA_ARCH__
  if constexpr (width == 32) {  // Two 32-bit funnel shifts.
    const std::uint64_t both = (std::uint64_t{x} << 32) >> shift;
    return {static_cast<Word>(both >> 32), static_cast<Word>(both)};
  }
#endif
  const int first = smaller(shift, width);
  return {x >> smaller(shift, width - 1), (x << (width - first)) >> (shift - first)};
}

/// `x.kept` or the integer after it. A mode is an amount added to the discarded part: the
/// magnitude grows when that sum carries.
template <class Word>
TREADLE_HOST_DEVICE constexpr Word round_split(Split<Word> x, bool negative, Mode mode) {
  const Word nearest = mask_if<Word, Rounding::nearest_even>(mode.rounding);
  const Word if_positive = mask_if<Word, Rounding::up>(mode.rounding) | nearest / 2;
  const Word if_negative = mask_if<Word, Rounding::down>(mode.rounding) | nearest / 2;
  const Word random = mask_if<Word, Rounding::stochastic>(mode.rounding) &
                      (Word{mode.random} << (word_bits<Word> - 32));
  const Word tie_break = x.kept & nearest & 1;
  const Word amount = (by_sign(negative, if_negative, if_positive) | random) + tie_break;
#ifdef __CUDA_ARCH__
  if constexpr (word_bits<Word> == 32) {  // A 32-bit add, and an add with carry.
    return static_cast<Word>(((std::uint64_t{x.kept} << 32 | x.discarded) + amount) >> 32);
  }
#endif
  return x.kept + (x.discarded + amount < amount ? 1 : 0);
}

/// The magnitude that an infinite input gets in format F.
template <class F>
TREADLE_HOST_DEVICE constexpr typename F::Word infinite_cap(Overflow overflow) {
  // Arithmetic for the same reason as in mask_if.
  static_assert(static_cast<int>(Overflow::standard) == 0);
  static_assert(static_cast<int>(Overflow::saturate) == 1);
  return F::overflow - static_cast<unsigned>(overflow) * (F::overflow - F::max_finite);
}

/// The largest magnitude that a finite input may get in format F: one that is rounded toward zero
/// stays finite.
template <class F, class Word = typename F::Word>
TREADLE_HOST_DEVICE constexpr Word finite_cap(bool negative, Mode mode) {
  const Word step = infinite_cap<F>(mode.overflow) - F::max_finite;
  const Word if_positive =
      F::max_finite + (step & ~mask_if<Word, Rounding::toward_zero, Rounding::down>(mode.rounding));
  const Word if_negative =
      F::max_finite + (step & ~mask_if<Word, Rounding::toward_zero, Rounding::up>(mode.rounding));
  return by_sign(negative, if_negative, if_positive);
}

}  // namespace treadle::numeric
