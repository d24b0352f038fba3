#pragma once

// Brings a product's two factors, a chunk of terms at a time, into the form that a kernel reads.
// Nothing is copied that has that form already, and a copy stays in one thread's caches.

#include <span>
#include <vector>

#include "cpu/contraction_runs.hpp"
#include "cpu/device.hpp"
#include "cpu/thread_buffer.hpp"

namespace treadle::detail::cpu::gemm {

/// Those of a and b, in one call.
using ZeroPoints = std::array<std::int32_t, 2>;

/// `slots` are -1 for a factor that has none.
ZeroPoints zero_points_of(const Call& call, std::array<int, 2> slots);

class Factors {
 public:
  /// `a` is the address of the batch's matrix, and `b` that of the block's columns.
  Factors(const CpuDevice& device, const Product& product, const Blocking& blocking,
          std::uintptr_t a, const std::byte* b, ZeroPoints zero_points);

  /// Goes on to a chunk, and points the tiles at its columns of b. It returns the chunk's terms.
  std::span<const Run> start_chunk(std::int64_t chunk, Tiles& tiles);
  /// Goes on to a strip. It gives the tiles their segments, and the rows their addresses.
  void start_strip(const Strip& strip, Row* rows, Tiles& tiles);
  /// In place of a kernel, for integers that are too wide for its words: adds a row's products of
  /// this chunk to its sums.
  void add_wide(const Extent& row, std::int64_t columns, float* sums) const;

 private:
  struct Memory {
    std::vector<Run> terms;
    std::vector<Run> rows;
    std::vector<Segment> segments;
    std::vector<Segment> blank_segments;
    std::vector<std::int32_t> places;
    std::vector<Row> inside;
    std::vector<std::span<const Row>> rows_of_segments;
    ThreadBuffer a, b, lines, turned, blank, excess;
  };

  void copy_b(Tiles& tiles);
  void copy_packed_b(const Tiles& tiles, std::byte* panels);
  void copy_b_along(const Tiles& tiles, std::byte* panels);
  void copy_b_across(const Tiles& tiles, std::byte* panels);
  void list_segments(const Strip& strip, Tiles& tiles);
  void list_pieces(const Strip& strip, const Row* rows, Tiles& tiles);
  void add_segment(const Run& run, std::int64_t first, std::int64_t end, const Tiles& tiles);
  void find_excess(Tiles& tiles);
  void copy_strip(const Strip& strip, Row* rows);
  std::byte* turn_strip(const std::byte* words, int rows);
  void copy_a(const Run& rows, const Run& terms) const;
  void copy_taps(const Run& pixels, std::span<const Run> taps, bool taps_are_rows) const;

  const CpuDevice& device_;
  const Product& product_;
  const Blocking& blocking_;
  Memory& memory_;
  const int per_word_;
  const int term_bytes_;
  const int a_size_;
  const int b_size_;
  const std::uintptr_t a_;
  const std::byte* const b_;
  const ContractionKernels::Convert convert_a_;
  const ContractionKernels::Convert convert_b_;
  const ZeroPoints zero_points_;
  /// What stands for 0 in a, as the kernel reads it. So many times b's sums are taken off.
  const std::int32_t bias_;

  std::int64_t words_ = 0;        // Of the chunk.
  bool has_gaps_ = false;         // Not all of their terms exist.
  std::byte* strip_ = nullptr;    // The copy of a.
  std::int64_t strip_pitch_ = 0;  // In terms.
};

/// Whether the kernel's words hold this call's integers, less their zero points. `elements` counts
/// those of a and b; a factor of s32 is a dense copy, with its zero points worked in.
bool fit_words(const Product& product, const Blocking& blocking, const Call& call,
               ZeroPoints zero_points, std::array<std::int64_t, 2> elements);

}  // namespace treadle::detail::cpu::gemm
