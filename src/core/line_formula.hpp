#pragma once

#include <cstdint>

#include "treadle/ops/reduction.hpp"

namespace treadle::detail {

/// Each has its formulas in math/lines-inl.hpp or reductions-inl.hpp.
enum class LineKind : std::uint8_t {
  normalize,
  norm_gradient,
  softmax,
  softmax_gradient,
  prelu_gradient,
  summation,
  reduce,
  product,
  power_sum,
  /// A reduction of integers that f32 cannot hold. Each engine has its own.
  whole,
};

/// The constants of a `LineKind`'s formulas.
struct LineFormula {
  float count = 0;  ///< Of the elements that are reduced to one target.
  float share = 0;  ///< 1 / count
  float epsilon = 0;
  float p = 0;
  float epsilon_root = 0;  ///< epsilon^(1/p)
  ReductionAlg alg = ReductionAlg::sum;
  bool centred = true;       ///< False for RMS normalization.
  bool by_position = false;  ///< There are inputs for each position.
  bool supplied_statistics = false;
  bool log = false;
  bool zero_masked_rows = false;
};

}  // namespace treadle::detail
