#pragma once

// Loops for the commonest windows with few channels. They need no table of permutations.

#include "cpu/window_kernels.hpp"

namespace treadle::detail::cpu {

/// The columns of a row with 2 to 4 channels, each of which is one short vector.
struct PixelTable {
  static constexpr int most_channels = 4;
  static constexpr int most_taps = 4;
  /// The offset of a tap that a column lacks. What lies there leaves a fold as it is.
  static constexpr int absent = -most_channels;

  int size = 0;
  int channels = 0;
  int count = 0;  ///< Of each column's taps.
  /// How far apart the columns' taps lie, if each has as many as its denominator. Otherwise 0.
  int even_step = 0;
  window::Tap taps[TapTable::most_lines * most_taps];
  float denominators[TapTable::most_lines];
  float reciprocals[TapTable::most_lines];
};

/// Windows of 2 or 3 columns with a stride of 2, on one channel.
struct PairedColumns {
  int taps;
  /// Forward: where the first output's window starts, from the first input. Backward: where the
  /// first output lies, from the start of the first input's window.
  int start;
  int inputs;
  int outputs;
};

/// One axis of small planes that keep their size. Each tap is then the whole array, shifted.
struct ShiftTable {
  static constexpr int most_taps = 5;
  static constexpr int largest_plane = 256;
  static constexpr int room = largest_plane + granule;

  int count = 0;
  int offsets[most_taps];
  /// For each element of a plane, and on into the next: all bits if it has the tap.
  std::int32_t present[most_taps][room];
};

struct SmallPlanes {
  int size = 0;
  ShiftTable axes[2];
  float denominators[ShiftTable::room];
};

/// None writes past its outputs. Those for pairs and planes read up to a granule on either side of
/// their inputs, and all use as much on either side of `between`.
struct NarrowWindowKernels {
  /// A sum or a maximum. Each row is folded into `between`, and then along its columns.
  void (*fold_pixels)(window::Fold fold, const FoldJob& job, const PixelTable& columns,
                      int row_inputs, std::int64_t out_pitch, float* between);
  /// A sum of up to two rows and two columns, for long rows that multiply. Each input row is folded
  /// along its columns once. `between` holds one row of inputs and two of outputs, in whole
  /// granules.
  void (*sum_pixels_first)(const FoldJob& job, const PixelTable& columns, int row_inputs,
                           std::int64_t out_pitch, float* between);
  /// An indexed fold, with two vectors of outputs or more in a row if it selects, or else one.
  void (*fold_pairs)(window::Fold fold, const FoldJob& job, PairedColumns columns);
  /// A maximum, or a sum that divides and has no weights, of `count` elements.
  void (*fold_planes)(window::Fold fold, const FoldJob& job, const SmallPlanes& planes, int count,
                      float* between);
};

NarrowWindowKernels narrow_window_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu
