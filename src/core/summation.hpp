#pragma once

namespace treadle::detail {

/// The rounding errors of equal terms add up, as in the sum of a constant gradient. So many terms
/// in a row stay within the promised accuracy whatever they are.
inline constexpr int longest_safe_run = 64;

}  // namespace treadle::detail
