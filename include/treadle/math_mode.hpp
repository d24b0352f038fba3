#pragma once

#include <cstdint>

namespace treadle {

/// The narrowest type to which the factors of a product may be rounded, where that is faster. Sums
/// are in f32 either way, and an implementation is always free to keep more bits.
enum class MathMode : std::uint8_t {
  strict,  ///< None: f32 means f32.
  tf32,
  f16,   ///< f16 or tf32.
  bf16,  ///< bf16 or tf32.
  any,
};

}  // namespace treadle
