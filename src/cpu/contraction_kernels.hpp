#pragma once

// The loops of contractions, which are compiled for each instruction set.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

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
constexpr bool is_integer(Word word) { return word != Word::f32 && word != Word::bf16_pair; }

/// The terms that the kernel for few columns takes at a time.
inline constexpr int quad = 4;

/// With two vectors of AVX2 or four of AVX-512, so many rows fill the registers.
inline constexpr int tile_rows = 6;
/// With one vector, it takes so many to hide a multiplication's latency.
inline constexpr int tallest_tile = 8;

/// Words that follow each other in both factors, and their offsets in bytes.
struct Segment {
  std::int64_t a;
  std::int64_t b;
  std::int64_t words;
};

struct Row {
  std::uintptr_t a;  ///< A segment's offset is added to it.
  // In elements.
  std::int64_t sums;
  std::int64_t dst;
};

/// Addresses that a kernel asks the second-level cache for, one for each `words_per_wish` that it
/// multiplies. Then it goes on to the next wish.
struct Wish {
  std::uintptr_t address;
  std::int64_t step;
  std::int64_t count;
};

/// It ends each list.
inline constexpr Wish last_wish{0, 0, std::numeric_limits<std::int64_t>::max()};

/// That is once in about 12 cycles, which is as fast as memory delivers.
constexpr int words_per_wish(int columns) { return columns > 32 ? 1 : 2; }

/// Some rows by some columns of sums, and where they go.
struct Ending {
  /// `tallest_tile` more follow them, whose memory is only asked for.
  const Row* rows;
  int row_count;
  std::int64_t columns;

  // What becomes of a sum, in this order. Any pointer but `out` may be null. `addend` and `out` end
  // with the columns, and the others are read in whole vectors.
  const float* excess;   ///< Is subtracted from every row. Like `partial`, s32 if the sums are.
  const float* partial;  ///< Is added, from `Row::sums`.
  bool to_float;
  const float* scales[2];
  const float* bias;
  const float* row_bias;  ///< One for each of `rows`. Not for sums of integers.
  const float* addend;    ///< From `Row::dst`.
  bool clamps;
  float low;
  float high;
  float* out;
  std::int64_t Row::* out_offset = &Row::sums;
  /// `out` is far enough from the core to be asked for ahead.
  bool is_out_cold;
};

/// What follows an `Ending` where dst has 8 or 16 bits.
struct Narrowing {
  DType type;
  float divisor;
  float zero_point;
  std::byte* out;
};

/// Sums over segments of terms. Steps are in bytes.
struct Tiles : Ending {
  const Segment* segments;
  std::int64_t segment_count;
  std::int64_t a_step;  ///< From a word to the next.
  const std::byte* b;
  std::int64_t b_step;
  int panel;  ///< Columns.
  std::int64_t panel_step;
  const Wish* wishes = &last_wish;
  /// For dot products: each segment's rows, without those for which it is padding.
  const std::span<const Row>* rows_of_segments;
};

/// How the lanes of a vector of columns get a channel of their groups.
enum class Spread : std::uint8_t {
  own,        ///< Depthwise.
  shuffled,   ///< A vector holds several groups, with as many channels as columns.
  broadcast,  ///< A vector lies in one group.
};

inline constexpr int widest_stretch = 3;

/// Taps of which number k meets `pixels[r + k]` in row r.
struct Stretch {
  const std::uintptr_t* pixels;  ///< The addresses of their channels, as f32.
  float* weights;                ///< Those of the first tap, for a group's first channel.
  int taps;                      ///< Up to `widest_stretch`.
  std::int64_t ahead;            ///< Unless 0, what lies so many bytes on is asked for.
};

/// A line of pixels, which are the rows. Everything but `addend` and `out` is read in whole
/// vectors.
struct Slides : Ending {
  std::span<const Stretch> stretches;
  int inner;          ///< A group's channels.
  int group_columns;  ///< Whole vectors, if they are broadcast.
  // Among the weights, in floats: to a group's next channel, and to a stretch's next tap.
  std::int64_t pitch;
  std::int64_t tap_step;
  /// For the gradient of weights: the addresses of the rows' gradients. Their products are added
  /// to the weights, and there is no ending.
  const std::uintptr_t* gradients;
  /// What lies so many floats beyond `out` or the gradients is asked for.
  std::int64_t out_ahead;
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

/// out[places[i] + column] = src[column * pitch + i], for words. It writes whole vectors of
/// columns.
struct Turn {
  const float* src;
  std::int64_t pitch;
  std::int64_t count;
  std::int64_t columns;
  float* out;
  const std::int32_t* places;
};

struct ContractionKernels {
  using Slide = void (*)(const Slides& slides);
  using Multiply = void (*)(const Tiles& tiles);
  using Convert = void (*)(const Copy& copy);
  /// Makes `lines` lines of `count` words, which are whole vectors, from the lines of their terms.
  /// Pitches count terms and words.
  using Interleave = void (*)(const std::byte* terms, std::int64_t pitch, std::byte* out,
                              std::int64_t out_pitch, std::int64_t lines, std::int64_t count);

  short lanes;
  short widest_panel;
  short widest_shuffle;  ///< The most channels of a group for `Spread::shuffled`.
  short widest_quads;    ///< The most columns for `quads`.
  bool has_byte_quad;
  bool has_bf16_pair;

  /// Each word of a's rows times a panel's line of b.
  Multiply (*panels)(Word word);
  /// The same for f32 and one panel of so few columns that each gets four lanes, for four terms.
  /// Segments are of whole quads, which are contiguous in a.
  Multiply quads;
  /// Rearranges so many lines of such a panel, in place.
  void (*make_quads)(float* panel, std::int64_t lines, std::int64_t columns);
  /// b has `type`, and lies in place: with `by_dots` each column is a panel, and otherwise each
  /// line is contiguous. The sums are added to `out`, in whole vectors, and nothing else is done to
  /// them.
  Multiply (*few_rows)(DType type, bool by_dots);
  Slide (*slide)(Spread spread, bool of_weights);
  /// From `type` to the type of a word's terms.
  Convert (*convert)(DType type, Word word);
  /// For words of several terms.
  Interleave (*interleave)(Word word);
  void (*turn)(const Turn& turn);
};

/// `target` is one of Highway's.
ContractionKernels contraction_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu::gemm
