#pragma once

#include <cstdint>

#include "math/dispatch.hpp"

namespace treadle::detail {

/// The multipliers of Chris Wellons's public-domain "lowbias32" integer hash.
inline constexpr std::uint32_t hash_factor_1 = 0x7feb352d;
inline constexpr std::uint32_t hash_factor_2 = 0x846ca68b;

TREADLE_INLINE constexpr std::uint32_t hash(std::uint32_t x) {
  x = (x ^ (x >> 16)) * hash_factor_1;
  x = (x ^ (x >> 15)) * hash_factor_2;
  return x ^ (x >> 16);
}

/// What 2^32 neighbouring indices have in common.
struct RandomKeys {
  std::uint32_t inner;
  std::uint32_t outer;
};

TREADLE_INLINE constexpr RandomKeys random_keys(std::uint64_t seed, std::uint64_t index) {
  const std::uint32_t inner = hash(static_cast<std::uint32_t>(seed));
  return {inner, hash(static_cast<std::uint32_t>(seed >> 32) + inner + hash_factor_1) +
                     static_cast<std::uint32_t>(index >> 32) * hash_factor_2};
}

/// The bits that round element number `index` (in row-major order) stochastically. They depend on
/// nothing else, so every engine and layout gives the same result.
TREADLE_INLINE constexpr std::uint32_t random_bits(std::uint64_t seed, std::uint64_t index) {
  const RandomKeys keys = random_keys(seed, index);
  return hash(hash(static_cast<std::uint32_t>(index) ^ keys.inner) + keys.outer);
}

}  // namespace treadle::detail
