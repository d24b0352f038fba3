#pragma once

// The window family's loops, which are compiled for each instruction set. They work on f32.

#include <algorithm>
#include <span>

#include "core/window_problem.hpp"
#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// A row, a column or a vector of a tile's outputs.
struct TapLine {
  int first;  ///< Of its taps, in the table.
  int count;
  int place;  ///< Its offset among the outputs.
  float denominator;
  float reciprocal = 1;  ///< Of a row's denominator.
};

/// A column, a row or a vector stands for `count`, whose taps and places move on by these steps.
struct Repeats {
  int count = 1;
  int in_step = 0;
  int out_step = 0;
};

struct TapTable {
  static constexpr int most_lines = 2048;
  static constexpr int most_taps = 8192;

  std::span<const TapLine> used() const { return {lines, lines + size}; }
  std::span<const window::Tap> taps_of(const TapLine& line) const {
    return {taps + line.first, taps + line.first + line.count};
  }

  int size = 0;
  TapLine lines[most_lines];
  /// For rows that are folded by lanes: how many from this one on can be taken together. Those of
  /// an indexed fold have as many taps, and others have the same taps, each a row further on.
  int alike[most_lines];
  Repeats repeats[most_lines];  ///< For columns that are folded by channels.
  window::Tap taps[most_taps];
};

/// The columns' taps for rows with few channels, where each lane of a vector has taps of its own.
struct LaneTable {
  static constexpr int most_row = 2048;
  static constexpr int most_values = 8192;
  static constexpr int least_lanes = 4;
  static constexpr int most_early_taps = 2;
  static constexpr int most_short_vectors = 8;  ///< Of a row whose sums fit the registers.
  /// The value of a lane that lacks the tap. It stays negative when a row's number is added.
  static constexpr float absent = -0x1p30F;

  /// How the lanes' inputs lie, from their base on.
  enum class Spread : std::uint8_t { in_order, one_vector, two_vectors, far, every_other };

  int size = 0;
  TapLine vectors[most_row / least_lanes];
  Spread spreads[most_row / least_lanes];
  Repeats repeats[most_row / least_lanes];  ///< The vectors from this one on that are alike.
  int bases[most_values / least_lanes];
  // A vector for each tap.
  alignas(cache_line) std::int32_t offsets[most_values];
  alignas(cache_line) float values[most_values];
  alignas(cache_line) float denominators[most_row];
};

/// Asks for the memory of the next tile, a little at each step of this one's loops. Those jump
/// about, so the processor can't foresee it.
class Lookahead {
 public:
  void clear() { size_ = next_ = lines_ = 0; }
  void add(const void* start, std::int64_t bytes) {
    if (size_ == most_runs) return;
    const int lines = static_cast<int>(bytes / cache_line + 1);
    runs_[size_++] = {static_cast<const char*>(start), lines};
    lines_ += lines;
  }
  void spread_over(int steps) { step_lines_ = lines_ / steps + 1; }

  void step() {
    for (int left = step_lines_; left > 0 && next_ < size_;) {
      Run& run = runs_[next_];
      const int lines = std::min(left, run.lines);
      for (int i = 0; i < lines; ++i) __builtin_prefetch(run.start + i * cache_line, 0, 2);
      run = {run.start + lines * cache_line, run.lines - lines};
      if (run.lines == 0) ++next_;
      left -= lines;
    }
  }

 private:
  static constexpr int most_runs = 128;
  struct Run {
    const char* start;
    int lines;
  };

  Run runs_[most_runs];
  int size_ = 0;
  int next_ = 0;
  int lines_ = 0;
  int step_lines_ = 0;
};

/// Loops may read and write up to a granule past a row that is shorter than a vector.
struct FoldJob {
  const float* in;
  const void* in_indices;  ///< Floats, unless `has_byte_indices`.
  float* out;
  float* out_indices;
  const TapTable* rows;
  Lookahead* lookahead;
  const float* coming;  ///< Loops that write in order ask for the memory here, at the same places.
  float initial;
  bool divides;
  /// No row or column has a denominator above 6. Those reciprocals are so near that a product with
  /// them is exact wherever the quotient is.
  bool has_small_denominators;
  bool has_byte_indices;  ///< Only for `fold_channels`.
  bool reads_cache;       ///< The inputs are likely to be there.
  /// Store past the cache. Except for `fold_lanes_first` and `sum_pixels_first`, every vector of
  /// `out` is then aligned.
  bool streams;
};

struct LaneRows {
  int count;
  int in_pitch;
  int out_pitch;
};

struct WindowKernels {
  int lanes;
  /// Each output has `channels` contiguous elements.
  void (*fold_channels)(window::Fold fold, const FoldJob& job, const TapTable& columns,
                        int channels);
  /// Folds whole rows of `size` elements into a dense array. Not for indexed folds.
  void (*fold_rows)(window::Fold fold, const FoldJob& job, int size, Repeats planes);
  /// Unless the fold is indexed, it folds each of `rows` apart, and `job.rows` has only their
  /// denominators.
  void (*fold_lanes)(window::Fold fold, const FoldJob& job, const LaneTable& columns,
                     LaneRows rows);
  /// A sum that folds each of the input's `rows` along its lanes into `between`, where the rows of
  /// outputs read it. All vectors have as many taps, up to `LaneTable::most_early_taps`.
  /// Outputs lie `out_pitch` apart. If that is long, nothing is written past a row.
  void (*fold_lanes_first)(const FoldJob& job, const LaneTable& columns, LaneRows rows,
                           float* between, std::int64_t out_pitch);
  /// The sum or the largest of each of `runs` runs that follow each other in a padded array.
  void (*fold_runs)(window::Fold fold, const float* in, int runs, int length, float* out);
};

WindowKernels window_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu
