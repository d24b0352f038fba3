#pragma once

// Brings a product's two factors, a chunk of terms at a time, into the form that a kernel reads.
// Nothing is copied that has that form already, and a copy stays in one thread's caches.

#include <span>
#include <vector>

#include "cpu/contraction_plan.hpp"
#include "cpu/device.hpp"

namespace treadle::detail::cpu::gemm {

/// Steps along the innermost axis of rows or of terms. `start` is their number in a strip or chunk.
struct Run {
  Extent first;
  std::int64_t start;
  std::int64_t length;
};

/// Memory that a thread keeps from one task to the next. A block's size bounds it.
class ThreadBuffer {
 public:
  /// Aligned to a cache line, with room for vectors that reach past the end.
  std::byte* take(std::int64_t bytes);

 private:
  std::vector<std::byte> bytes_;
};

class Factors {
 public:
  /// `batch` has the offsets of the task's matrices. Zero points are those of a and b.
  Factors(const CpuDevice& device, const Product& product, const Blocking& blocking,
          const Call& call, const Extent& batch, std::array<std::int32_t, 2> zero_points);

  /// Goes on to a chunk, and points the tile at its columns of b.
  void start_chunk(std::int64_t chunk, std::int64_t column, Tile& tile);
  /// Goes on to a strip of the chunk's rows.
  void start_strip(std::span<const Run> rows);
  /// Points the tile at its rows, which start at number `first` of the strip.
  void start_tile(std::span<const Extent> rows, int first, Tile& tile);

 private:
  /// A segment of a in place. It is `taps` runs, of which the first is at `position`.
  struct Reach {
    Position position;
    std::int64_t taps;
  };

  struct Memory {
    std::vector<Run> runs;
    std::vector<Segment> segments;
    std::vector<Reach> reaches;
    std::vector<Segment> kept;
    std::vector<std::uintptr_t> table;
    ThreadBuffer a, b, terms, words, blank, excess;
  };

  void list_runs(std::int64_t chunk);
  void list_segments(const Tile& tile);
  void add_segment(const Segment& segment, Position position, const Tile& tile);
  void copy_packed_b(const std::byte* b, const Tile& tile, std::byte* panels);
  void copy_b_along(const std::byte* b, const Tile& tile, std::byte* panels);
  void copy_b_across(const std::byte* b, const Tile& tile, std::byte* panels);
  void find_excess(Tile& tile);
  void plan_prefetch(Tile& tile);
  void copy_a(const Run& rows, const Run& terms) const;
  void copy_taps(const Run& pixels, std::span<const Run> taps, bool taps_are_rows) const;
  /// A segment that is partly outside a, as a copy at `spare`, which moves on.
  const std::byte* join_taps(std::uintptr_t address, Position position, std::size_t segment,
                             std::byte*& spare) const;
  /// Gives each segment its own rows, and leaves out those that are only padding.
  void start_edge_tile(const Position* positions, Tile& tile);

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
  /// Signed bytes of a are raised by 128, which is then taken off the sums.
  const bool raised_;
  const std::int32_t a_zero_point_;
  const std::int32_t b_zero_point_;
  Position last_term_ = 0;

  std::int64_t words_ = 0;        // Of the chunk.
  bool has_gaps_ = false;         // Not all of their terms exist.
  std::byte* strip_ = nullptr;    // For a in place, it has the copies at its edges.
  std::int64_t strip_pitch_ = 0;  // In terms.
  std::int64_t next_offset_ = 0;  // From a tile's first row to `Tile::next`.
  std::byte* blank_ = nullptr;    // What a reads as outside its tensor.
};

}  // namespace treadle::detail::cpu::gemm
