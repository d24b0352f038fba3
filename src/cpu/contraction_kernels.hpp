#pragma once

// The loops of contractions, which are compiled for each instruction set.

#include <cstddef>
#include <cstdint>

#include "treadle/dtype.hpp"

namespace treadle::detail::cpu::gemm {

/// What one instruction multiplies in each 32-bit lane. With that as the unit, one kernel serves
/// all types.
enum class Word : std::uint8_t {
  f32,
  s16_pair,   ///< Exact on every processor, unlike AVX2's product of bytes.
  byte_quad,  ///< u8 by s8.
  bf16_pair,
};

inline constexpr int word_bytes = 4;
constexpr int terms_in(Word word) {
  return word == Word::f32 ? 1 : word == Word::byte_quad ? 4 : 2;
}

/// With two vectors of AVX2 or four of AVX-512, so many rows fill the registers.
inline constexpr int tile_rows = 6;

/// Words that follow each other in both factors, and their offsets in bytes.
struct Segment {
  std::int64_t a;
  std::int64_t b;
  std::int64_t words;
};

/// The sums of a few rows. Kernels may compute more than `row_count`, so in each array the rows
/// that a tile lacks repeat its last. Steps are in bytes.
struct Tile {
  /// `tile_rows` addresses, to which a segment's offset is added. If `rows_per_segment`, each
  /// segment has its own.
  const std::uintptr_t* rows;
  bool rows_per_segment;
  int row_count;
  const Segment* segments;
  std::int64_t segment_count;
  std::int64_t a_step;  ///< From a word to the next.
  /// What the next tile will read of a, to be asked for meanwhile: its address, and a step for each
  /// word and for each panel. The depthwise kernel steps on by rows instead.
  std::uintptr_t next;
  std::int64_t next_step;
  std::int64_t next_panel_step;
  const std::byte* b;
  std::int64_t b_step;
  int panel;  ///< Columns.
  std::int64_t panel_step;
  std::int64_t columns;

  // What becomes of a sum, in this order. Any pointer but `out` may be null.
  const float* excess;  ///< Is subtracted from every row. Like `partial`, s32 if the sums are.
  const float* partial[tile_rows];  ///< Is added.
  bool to_float;
  const float* bias;
  const float* addend[tile_rows];
  bool relu;
  float* out[tile_rows];
  /// `bias`, `addend` and `out` end with the columns, and not with a whole vector. The columns of
  /// the last panel must then be whole vectors, or less than one.
  bool ends_early;
  std::int64_t ahead;  ///< Elements from `out` and `addend` to those of the next tile.
};

/// out[line * out_pitch + i] = src[line * pitch + i * stride] - zero_point
struct Copy {
  const std::byte* src;
  std::int64_t pitch;
  std::int64_t stride;
  std::byte* out;
  std::int64_t out_pitch;
  std::int64_t lines;
  std::int64_t count;
  std::int32_t zero_point = 0;
};

struct ContractionKernels {
  using Multiply = void (*)(const Tile& tile);
  using Convert = void (*)(const Copy& copy);
  /// Makes `lines` lines of `count` words, a multiple of `interleave_count`, from the lines of
  /// their terms. Pitches count terms and words.
  using Interleave = void (*)(const std::byte* terms, std::int64_t pitch, std::byte* out,
                              std::int64_t out_pitch, std::int64_t lines, std::int64_t count);

  int lanes;
  int widest_panel;
  bool has_byte_quad;
  bool has_bf16_pair;

  /// Each word of a's rows times a panel's line of b.
  Multiply (*panels)(Word word);
  /// Depthwise: a segment is one term, and a has `type` and a value for each column. b is one
  /// panel.
  Multiply (*lanewise)(DType type);
  /// b has `type`, and each of its columns is a panel. Nothing is done to the sums but `partial`.
  Multiply (*dots)(DType type);
  /// From `type` to the type of a word's terms.
  Convert (*convert)(DType type, Word word);
  Interleave (*interleave)(Word word);
};

inline constexpr int interleave_count = 8;

/// `target` is one of Highway's.
ContractionKernels contraction_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu::gemm
