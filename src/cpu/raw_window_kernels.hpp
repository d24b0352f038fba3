#pragma once

// Loops that fold pixels of 8- or 16-bit elements as they are, without widening them to f32.

#include <cstddef>
#include <cstdint>
#include <span>

#include "treadle/dtype.hpp"

namespace treadle::detail::cpu {

/// A row of outputs, or a part of one. Offsets and sizes are in bytes.
struct PixelRow {
  static constexpr int least_pixel = 16;
  /// A sum of so many bytes fits 16 bits.
  static constexpr int most_taps = 257;

  struct Column {
    std::int64_t offset;  ///< Of its first tap.
    int taps;
    float denominator;
  };

  std::span<const std::byte* const> rows;  ///< The inputs' rows that its windows have.
  std::span<const Column> columns;
  std::int64_t tap_step;
  std::int64_t pixel;
  float denominator;
  std::byte* out;
  bool streams;  ///< Store past the cache. Pixels are then aligned, and multiples of `least_pixel`.
};

using PixelFold = void (*)(const PixelRow& row);

/// A maximum, or a mean of bytes; null for other types. `target` is one of Highway's.
PixelFold pixel_fold(std::int64_t target, DType type, bool is_mean);

}  // namespace treadle::detail::cpu
