#pragma once

// How the window family's kernels share a problem out among work-groups.

#include <optional>

#include "core/window_problem.hpp"
#include "gpu/divisor.hpp"
#include "gpu/kernels/gpu.hpp"

namespace treadle::detail::gpu {

/// A work-group takes one tile.
struct WindowTiles {
  WindowTiles() = default;
  WindowTiles(const window::Shape& shape, const window::Tile& tile);

  std::int64_t groups() const { return std::int64_t{counts[0]} * spacing[0]; }

  window::Shape shape;
  int sizes[window::dimensions];
  int counts[window::dimensions];
  int spacing[window::dimensions];  ///< Between the numbers of neighbouring tiles.
};

/// What a work-group's first threads work out for all. Its local memory starts with this.
struct alignas(16) TileFrame {
  window::Box out;
  window::Box in;
  // Each axis's share of the offsets of the two boxes.
  std::int64_t out_offsets[window::dimensions];
  std::int64_t in_offsets[window::dimensions];
};

/// The lists of taps that follow the frame: of the rows of one plane, and of the columns.
struct TapTables {
  TapTables() = default;
  TapTables(const window::Shape& shape, const window::Tile& tile);

  /// With the frame's. In 64 bits, since it also tells whether a tile is too large.
  static std::int64_t bytes(const window::Shape& shape, const window::Tile& tile);

  Divisor<int> rows;
  Divisor<int> columns;
  int row_taps;                     ///< The most of one row.
  int pitches[window::dimensions];  ///< Of the inputs, wherever they are read from.
};

/// How a tile's inputs lie in local memory: as f32, in rows of whole quads.
struct StagedInputs {
  static constexpr int quad = 4;

  StagedInputs() = default;
  StagedInputs(const window::Shape& shape, const window::Tile& tile);

  static std::int64_t row_pitch(const window::Tile& tile) {
    return window::divide_up(tile.input_row_size(), quad) * quad;
  }

  /// A run is contiguous in the tensor: a row, or a column's channels if those are split.
  Divisor<int> run_quads;
  Divisor<int> runs;
  Divisor<int> height;
  Divisor<int> depth;
  int quads;
  int pitches[window::channels];  ///< In the tensor.
  bool splits_channels;
};

/// Where the arrays of the staged kernel start in local memory, and where they end.
struct StagedArrays {
  StagedArrays(const window::Shape& shape, const window::Tile& tile, window::Fold fold,
               bool chained);

  std::int64_t inputs;
  std::int64_t second;  ///< The inputs' saved indices, or the folded rows.
  std::int64_t outputs;
  std::int64_t end;
};

/// Whether a fold has a pass over the rows before that over the columns.
bool folds_rows_first(const window::Shape& shape, window::Fold fold);

/// For threads that take `unit` channels of an output each, straight from the tensor.
std::optional<window::Tile> choose_direct_tile(const window::Shape& shape, int unit,
                                               const DeviceFacts& facts);
std::optional<window::Tile> choose_staged_tile(const window::Shape& shape, window::Fold fold,
                                               bool chained, const DeviceFacts& facts);

/// LRN's tiles lie in local memory with all of their halo, which holds zeros outside the tensor.
std::int64_t with_halo(const window::Mapping& axis, std::int64_t outputs, bool backward);
inline int lrn_arrays(bool backward) { return backward ? 4 : 3; }
std::optional<window::Tile> choose_lrn_tile(const window::Shape& shape, bool backward,
                                            const DeviceFacts& facts);

/// A `Mapping` without dilation, whose arithmetic fits an `Int`.
template <class Int>
struct PlainMapping {
  PlainMapping() = default;
  explicit PlainMapping(const window::Mapping& axis);

  // In the pass's own direction, output o reads from (step * o + first) / per - bias to the same
  // with `last`. The bias keeps what is divided from being negative.
  Int step;
  Int first;
  Int last;
  Divisor<Int> per;
  Int bias;
  Int inputs;
  Int outputs;

  // The forward pass's.
  Int scale;
  Int divisor;
  Int low;
  Int high;
  int number_pitch;
  Int counted_first;  ///< The positions that a mean counts.
  Int counted_last;
  Int last_position;  ///< Times `divisor`.
  float reciprocal;   ///< Of `divisor`.
  bool is_linear;
};
using ShortMapping = PlainMapping<int>;

/// Threads that walk down columns. An item is a column of a plane, with `lanes` of its channels.
struct SlidingTiling {
  /// The items of a thread, if they have one channel each.
  static constexpr int scalar_columns = 4;

  static const char* obstacle(const window::Shape& shape);
  SlidingTiling(const window::Shape& shape, int lanes, const DeviceFacts& facts);

  ShortMapping height;
  ShortMapping width;
  bool backward;
  bool is_mean;
  int channels;
  int in_row;  ///< Pitches.
  int in_plane;
  int out_row;
  int out_plane;
  Divisor<int> units;  ///< The items of a column.
  Divisor<int> columns;
  int items;
  int chunk_rows;  ///< That a work-group takes.
  Divisor<int> chunks;
  int groups;
};

/// Global pooling. A work-group's threads are planes by slices of a segment by units, a unit being
/// the channels of one load.
struct GlobalTiling {
  GlobalTiling() = default;
  GlobalTiling(std::int64_t planes, std::int64_t length, std::int64_t units, bool may_split,
               const DeviceFacts& facts);

  std::int64_t groups() const {
    return window::divide_up(planes, group_planes) * segments * chunks;
  }

  std::int64_t planes;
  std::int64_t length;
  std::int64_t units;
  std::int64_t segment_length;
  Divisor<int> segments;
  Divisor<int> chunks;  ///< Of units.
  Divisor<int> group_units;
  int log_slices;
  int group_planes;
};

}  // namespace treadle::detail::gpu
