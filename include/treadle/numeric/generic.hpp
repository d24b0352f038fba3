// `convert`, between any two of the value types, float, double and the integers.
// Include types.hpp, which completes the value types, in place of this file.
#pragma once

#include <cstdint>
#include <type_traits>

#include "treadle/numeric/config.hpp"
#include "treadle/numeric/format.hpp"
#include "treadle/numeric/hardware.hpp"
#include "treadle/numeric/rounding.hpp"
#include "treadle/numeric/software.hpp"

namespace treadle {
namespace numeric {

/// Exact, so a conversion that starts with it still rounds only once.
template <Small From>
TREADLE_HOST_DEVICE constexpr float widen(From x) {
  constexpr auto rounding = Rounding::nearest_even;
  if constexpr (HasInstruction<float, From, rounding, Overflow::standard>) {
    if (!__builtin_is_constant_evaluated()) {
      return InstructionFor<float, From>::template run<rounding, Overflow::standard>(x);
    }
  }
  return widen_small(x);
}

}  // namespace numeric

/// Converts with a mode chosen at run time, without branching on it. The result is rounded once,
/// and NaN gives 0 in an integer. Only stochastic rounding reads `random`.
template <numeric::Number To, numeric::Number From>
TREADLE_HOST_DEVICE constexpr To convert(From x, Rounding rounding, Overflow overflow,
                                         std::uint32_t random = 0) {
  const numeric::Mode mode{rounding, overflow, random};
  if constexpr (!numeric::Small<From>) {
    return numeric::convert_in_software<To>(x, mode);
  } else if constexpr (std::is_same_v<To, From>) {
    return numeric::clamp_infinity(x, overflow);
  } else {
    return numeric::convert_in_software<To>(numeric::widen(x), mode);
  }
}

/// Converts with a mode known at compile time, which lets a device use its own instruction. Every
/// mode accepts `random`, so that a kernel templated on the mode needs only one call.
template <numeric::Number To, Rounding R, Overflow O = Overflow::standard, numeric::Number From>
TREADLE_HOST_DEVICE constexpr To convert(From x, std::uint32_t random) {
  if constexpr (numeric::Small<From> && !std::is_same_v<To, From>) {
    return convert<To, R, O>(numeric::widen(x), random);
  } else {
    if constexpr (numeric::HasInstruction<To, From, R, O>) {
      if (!__builtin_is_constant_evaluated()) {
        return numeric::InstructionFor<To, From>::template run<R, O>(x);
      }
    }
    return convert<To>(x, R, O, random);
  }
}

/// Converts with a mode that needs no random bits.
template <numeric::Number To, Rounding R = Rounding::nearest_even, Overflow O = Overflow::standard,
          numeric::Number From>
TREADLE_HOST_DEVICE constexpr To convert(From x) {
  static_assert(R != Rounding::stochastic, "stochastic rounding takes random bits after the value");
  return convert<To, R, O>(x, 0);
}

}  // namespace treadle
