// The choices that a conversion offers.
#pragma once

#include <cstdint>

namespace treadle {

/// Which neighbour a value becomes when the result's type can't hold it exactly.
///
/// `stochastic` takes 32 random bits from the caller. With f the discarded fraction of the
/// magnitude, in units of the result's last place and truncated to 32 bits, it rounds away from
/// zero if and only if f + random >= 2^32.
enum class Rounding : std::uint8_t { nearest_even, toward_zero, up, down, stochastic };

/// What becomes of a value beyond the result's range. Integers and e2m1 always saturate.
enum class Overflow : std::uint8_t {
  standard,  ///< IEEE 754's rule for the mode; e4m3 and e8m0 give NaN in place of infinity.
  saturate,  ///< The largest finite value with the input's sign, for infinities too.
};

}  // namespace treadle
