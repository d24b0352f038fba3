#pragma once

// The arithmetic of `LineKind::whole`: sum, min, max and mul of integers.

#include <cstdint>

#include "math/dispatch.hpp"
#include "treadle/ops/reduction.hpp"

namespace treadle::detail {

/// Beyond every integer type, so a product that stops here saturates as the true one would.
inline constexpr std::int64_t whole_limit = std::int64_t{1} << 31;

TREADLE_INLINE std::int64_t whole_start(ReductionAlg alg) {
  if (alg == ReductionAlg::min) return whole_limit;
  if (alg == ReductionAlg::max) return -whole_limit;
  return alg == ReductionAlg::mul ? 1 : 0;
}

TREADLE_INLINE std::int64_t whole_step(ReductionAlg alg, std::int64_t a, std::int64_t b) {
  if (alg == ReductionAlg::sum) return a + b;
  if (alg != ReductionAlg::mul) return (a < b) == (alg == ReductionAlg::min) ? a : b;
  const std::int64_t product = a * b;
  return product > whole_limit ? whole_limit : product < -whole_limit ? -whole_limit : product;
}

}  // namespace treadle::detail
