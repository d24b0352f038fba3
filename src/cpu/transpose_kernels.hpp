#pragma once

#include <cstdint>

namespace treadle::detail::cpu {

/// out[row * pitch + column] = src[column * stride + row], for 16-bit elements that are only
/// copied.
using ShortTranspose = void (*)(const std::uint16_t* src, std::int64_t stride, std::uint16_t* out,
                                std::int64_t pitch, std::int64_t rows, std::int64_t columns);

/// `target` is one of Highway's.
ShortTranspose short_transpose(std::int64_t target);

/// The same for 32-bit elements, in whole vectors, so that `out` can be a tensor beyond the
/// first-level cache. Both sides are at least `least_square`.
using SquareTranspose = void (*)(const float* src, std::int64_t stride, float* out,
                                 std::int64_t pitch, std::int64_t rows, std::int64_t columns);
inline constexpr int least_square = 16;

SquareTranspose square_transpose(std::int64_t target);

}  // namespace treadle::detail::cpu
