#pragma once

// Loops that fold whole pixels straight from one tensor into another.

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
    float weights[2];  ///< Of the first tap, and of each of the others.
  };
  struct Input {
    const std::byte* start;
    float weight;
  };

  std::span<const Input> rows;  ///< Those that its windows have.
  std::span<const Column> columns;
  std::int64_t tap_step;
  std::int64_t pixel;
  float initial;
  float denominator;
  std::byte* out;
  bool streams;  ///< Store past the cache. Pixels are then aligned, and multiples of `least_pixel`.
};

using PixelFold = void (*)(const PixelRow& row);

enum class PixelWork : std::uint8_t { copy, largest, mean, weighted_sum };

/// Null if there is none for such pixels. `target` is one of Highway's.
PixelFold pixel_fold(std::int64_t target, PixelWork work, DType type, std::int64_t channels);

}  // namespace treadle::detail::cpu
