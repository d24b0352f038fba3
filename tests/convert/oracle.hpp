// Rounding by the definition, in long double. It shares no code or constants with the library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "treadle/numeric/types.hpp"

namespace treadle::oracle {

/// Exact for every supported type where it has 64 digits or more.
using Real = long double;

/// The values of a type.
struct Grid {
  int digits;        ///< 0 for an integer type.
  int min_exponent;  ///< Of the smallest normal value.
  Real lowest;
  Real max;
  Real beyond;    ///< What standard overflow gives.
  Real from_nan;  ///< What a NaN gives.

  bool is_integer() const { return digits == 0; }
  bool is_power_of_two() const { return digits == 1; }
};

template <class T>
Grid grid_of() {
  constexpr Real inf = std::numeric_limits<Real>::infinity();
  constexpr Real nan = std::numeric_limits<Real>::quiet_NaN();
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) return {0, 0, Limits::min(), Limits::max(), 0, 0};
  if constexpr (std::is_floating_point_v<T>) {
    return {Limits::digits, Limits::min_exponent - 1, Limits::lowest(), Limits::max(), inf, nan};
  }
  if (std::is_same_v<T, bfloat16>) return {8, -126, -0x1.fep127L, 0x1.fep127L, inf, nan};
  if (std::is_same_v<T, half>) return {11, -14, -65504, 65504, inf, nan};
  if (std::is_same_v<T, e5m2>) return {3, -14, -57344, 57344, inf, nan};
  if (std::is_same_v<T, e4m3>) return {4, -6, -448, 448, nan, nan};
  if (std::is_same_v<T, e2m1>) return {2, 0, -6, 6, 6, 6};
  return {1, -127, 0x1p-127L, 0x1p127L, nan, nan};
}

/// Where a value lies between its two neighbours on a grid with no upper end.
class Position {
 public:
  Position(Real x, const Grid& grid) : x_(grid.is_power_of_two() ? std::abs(x) : x), grid_(grid) {
    if (!std::isfinite(x)) return;
    const Real magnitude = std::max(std::abs(x), grid.is_power_of_two() ? grid.lowest : 0);
    const int exponent = std::max(std::ilogb(magnitude), grid.min_exponent);
    step_ = grid.is_integer() ? 1 : std::ldexp(1.0L, exponent - grid.digits + 1);
    const Real steps = std::floor(magnitude / step_);
    below_ = steps * step_;
    fraction_ = magnitude / step_ - steps;
    // Powers of two all have the significand 1, so their ties go by the code.
    odd_ = std::fmod(grid.is_power_of_two() ? exponent - grid.min_exponent : steps, 2) != 0;
  }

  /// The least random value that rounds away from zero; 2^32 if none does.
  std::uint64_t threshold() const {
    return (std::uint64_t{1} << 32) - static_cast<std::uint64_t>(fraction_ * 0x1p32L);
  }

  Real round(Rounding rounding, Overflow overflow, std::uint32_t random) const {
    if (std::isnan(x_)) return grid_.from_nan;
    const bool negative = std::signbit(x_);
    const bool inward =
        rounding == Rounding::toward_zero || rounding == (negative ? Rounding::up : Rounding::down);
    bool away = !inward && fraction_ > 0;
    if (rounding == Rounding::nearest_even) away = fraction_ > 0.5L || (fraction_ == 0.5L && odd_);
    if (rounding == Rounding::stochastic) away = random >= threshold();

    Real magnitude = std::isinf(x_) ? std::abs(x_) : below_ + (away ? step_ : 0);
    if (grid_.is_integer()) {
      return std::clamp(negative ? -magnitude : magnitude, grid_.lowest, grid_.max);
    }
    if (magnitude > grid_.max) {
      const bool clamped = overflow == Overflow::saturate || (inward && std::isfinite(x_));
      magnitude = clamped ? grid_.max : grid_.beyond;
    }
    return negative ? -magnitude : magnitude;
  }

 private:
  Real x_;
  Grid grid_;
  Real below_ = 0;
  Real step_ = 0;
  Real fraction_ = 0;
  bool odd_ = false;
};

}  // namespace treadle::oracle
