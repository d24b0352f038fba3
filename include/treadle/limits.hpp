#pragma once

#include <cstdint>

namespace treadle {

inline constexpr int max_rank = 12;
inline constexpr int max_blocks = 6;  ///< Inner blocks of a blocked layout.
inline constexpr int max_post_ops = 32;
inline constexpr int max_inputs = 4096;
inline constexpr std::int64_t max_tensor_bytes = std::int64_t{1} << 62;

}  // namespace treadle
