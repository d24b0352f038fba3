#pragma once

// Sums, extremes and sums of squares have so little arithmetic that a tile's conversion, or a care
// for hard values, would take longer. These loops read a tensor in place, and give up on such
// values.

#include "cpu/kernels.hpp"
#include "cpu/line_kernels.hpp"

namespace treadle::detail::cpu {

/// Its pitch is that of a `LineTile`. Rows have at least `least_row` positions.
struct QuickBlock {
  static constexpr std::int64_t least_row = 16;
  /// In a longer column, rounding errors would pile up.
  static constexpr std::int64_t longest_column = 256;

  Rows x;
  std::int64_t lines;
  std::int64_t positions;
};

/// Sets the lines' states. False if the values need the general kernels.
using QuickReduction = bool (*)(const QuickBlock& block, LineArrays states);

/// `target` is one of Highway's. Null if there is none.
QuickReduction quick_reduction(std::int64_t target, LineKind kind, const LineFormula& formula,
                               DType type, bool columns);

}  // namespace treadle::detail::cpu
