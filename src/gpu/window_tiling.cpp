#include "gpu/window_tiling.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace treadle::detail::gpu {
namespace {

using window::divide_up;
using window::Fold;
using window::Shape;
using window::Tile;
using enum window::Dimension;

/// A tile's outputs that still leave each multiprocessor a few work-groups.
std::int64_t fair_share(const Shape& shape, const DeviceFacts& facts) {
  constexpr int groups_each = 4;
  return shape.output_count() / (std::int64_t{groups_each} * facts.multiprocessors);
}

/// Tries a small share of local memory first, so that several work-groups are resident.
template <class Bytes>
std::optional<Tile> choose_local_tile(const Shape& shape, std::int64_t usual_bytes,
                                      const DeviceFacts& facts, const Bytes& bytes) {
  constexpr std::int64_t least_outputs = 4 * usual_threads;
  const std::int64_t most_outputs = std::max(fair_share(shape, facts), least_outputs);
  for (const std::int64_t limit : {usual_bytes, std::int64_t{48} << 10}) {
    const auto fits = [&](const Tile& tile) {
      // Each column's taps are listed once a tile, which needs some rows to pay.
      return tile.outputs[width] <= usual_threads &&
             tile.output_rows() * tile.output_row_size() <= most_outputs &&
             bytes(tile) <= std::min<std::int64_t>(limit, facts.local_bytes - 16);
    };
    const std::optional<Tile> tile = window::choose_tile(shape, {8, 8, fits});
    if (tile && window::has_short_offsets(shape, *tile) &&
        std::in_range<int>(window::tile_count(shape, *tile))) {
      return tile;
    }
  }
  return {};
}

}  // namespace

WindowTiles::WindowTiles(const Shape& shape, const Tile& tile) : shape(shape) {
  for (int axis = channels; axis >= 0; --axis) {
    sizes[axis] = static_cast<int>(tile.outputs[axis]);
    counts[axis] = static_cast<int>(window::tile_count(shape, tile, axis));
    spacing[axis] = axis == channels ? 1 : spacing[axis + 1] * counts[axis + 1];
  }
}

// A pitch that an int can't hold is never used: see `has_short_offsets`.
TapTables::TapTables(const Shape& shape, const Tile& tile)
    : rows(tile.outputs[depth] * tile.outputs[height]),
      columns(tile.outputs[width]),
      row_taps(static_cast<int>(window::most_row_taps(shape))) {
  for (int axis = 0; axis < dimensions; ++axis)
    pitches[axis] = static_cast<int>(shape.input_pitch(axis));
}

std::int64_t TapTables::bytes(const Shape& shape, const Tile& tile) {
  static_assert(sizeof(window::Tap) == 8 && sizeof(window::TapList) == 8);
  const std::int64_t entries =
      tile.outputs[depth] * tile.outputs[height] * (1 + window::most_row_taps(shape)) +
      tile.outputs[width] * (1 + window::most_taps(shape[width]));
  return std::int64_t{sizeof(TileFrame)} + divide_up(entries, 2) * 16;
}

StagedInputs::StagedInputs(const Shape& shape, const Tile& tile)
    : height(tile.inputs[window::height]),
      depth(tile.inputs[window::depth]),
      quads(static_cast<int>(tile.input_rows() * row_pitch(tile) / quad)),
      splits_channels(tile.outputs[channels] < shape[channels].outputs()) {
  runs = splits_channels ? tile.inputs[width] : 1;
  run_quads = row_pitch(tile) / quad / runs;
  for (int axis = 0; axis < channels; ++axis)
    pitches[axis] = static_cast<int>(shape.input_pitch(axis));
}

StagedArrays::StagedArrays(const Shape& shape, const Tile& tile, Fold fold, bool chained) {
  const std::int64_t row_bytes = StagedInputs::row_pitch(tile) * 4;
  const std::int64_t second_rows = fold == Fold::select            ? tile.input_rows()
                                   : folds_rows_first(shape, fold) ? tile.output_rows()
                                                                   : 0;
  inputs = TapTables::bytes(shape, tile);
  second = inputs + tile.input_rows() * row_bytes;
  outputs = second + second_rows * row_bytes;
  end = outputs +
        (chained ? (tile.output_rows() * tile.output_row_size() + StagedInputs::quad) * 4 : 0);
}

bool folds_rows_first(const Shape& shape, Fold fold) {
  return !window::is_indexed(fold) && !(shape[depth].is_identity() && shape[height].is_identity());
}

std::optional<Tile> choose_direct_tile(const Shape& shape, int unit, const DeviceFacts& facts) {
  // Several outputs for each thread pay for the lists of taps.
  const std::int64_t taps = window::most_taps(shape);
  const std::int64_t most_items = std::clamp<std::int64_t>(
      fair_share(shape, facts) / unit, usual_threads, (taps > 4 ? 4 : 8) * usual_threads);
  const auto fits = [&](const Tile& tile) {
    constexpr std::int64_t most_bytes = 16 << 10;
    return tile.output_rows() * tile.output_row_size() <= most_items * unit &&
           TapTables::bytes(shape, tile) <= most_bytes && window::has_short_offsets(shape, tile);
  };
  const std::optional<Tile> tile = window::choose_tile(shape, {unit, 4, fits});
  return tile && std::in_range<int>(window::tile_count(shape, *tile)) ? tile : std::nullopt;
}

std::optional<Tile> choose_staged_tile(const Shape& shape, Fold fold, bool chained,
                                       const DeviceFacts& facts) {
  return choose_local_tile(shape, 44 << 10, facts, [&](const Tile& tile) {
    return StagedArrays(shape, tile, fold, chained).end;
  });
}

std::int64_t with_halo(const window::Mapping& axis, std::int64_t outputs, bool backward) {
  return outputs + (axis.high - axis.low) * (backward ? 2 : 1);
}

std::optional<Tile> choose_lrn_tile(const Shape& shape, bool backward, const DeviceFacts& facts) {
  return choose_local_tile(shape, 36 << 10, facts, [&](const Tile& tile) {
    std::int64_t bytes = 4 * lrn_arrays(backward);
    for (int axis = 0; axis < dimensions; ++axis) {
      bytes *= with_halo(shape[axis], tile.outputs[axis], backward);
    }
    return bytes + std::int64_t{sizeof(TileFrame)};
  });
}

template <class Int>
PlainMapping<Int>::PlainMapping(const window::Mapping& axis)
    : inputs(static_cast<Int>(axis.inputs())),
      outputs(static_cast<Int>(axis.outputs())),
      scale(static_cast<Int>(axis.scale)),
      divisor(static_cast<Int>(axis.divisor)),
      low(static_cast<Int>(axis.low)),
      high(static_cast<Int>(axis.high)),
      number_pitch(axis.number_pitch),
      last_position(static_cast<Int>((axis.src_size - 1) * axis.divisor)),
      reciprocal(1 / static_cast<float>(axis.divisor)),
      is_linear(axis.weighting == window::Weighting::linear) {
  step = axis.backward ? divisor : scale;
  per = axis.backward ? scale : divisor;
  first = axis.backward ? scale - 1 - high : low;
  last = axis.backward ? divisor - 1 - low : high;
  bias = static_cast<Int>(divide_up(std::max<Int>({-first, -last, 0}), per));
  first += bias * per;
  last += bias * per;
  const bool padded = axis.weighting == window::Weighting::mean_with_padding;
  counted_first = padded ? low : 0;
  counted_last = static_cast<Int>(padded ? axis.padded_end : axis.src_size) - 1;
}

template struct PlainMapping<int>;
template struct PlainMapping<std::int64_t>;

const char* SlidingTiling::obstacle(const Shape& shape) {
  if (!shape[depth].is_identity()) return "the window has three axes";
  for (const window::Mapping& axis : {shape[window::height], shape[window::width]}) {
    const bool is_adaptive =
        axis.divisor > 1 && (axis.number_pitch > 0 || axis.weighting >= window::Weighting::mean);
    if (axis.dilation > 1 || is_adaptive) return "the windows are dilated or adaptive";
    const auto extent =
        static_cast<double>(axis.scale) * static_cast<double>(axis.dst_size + 4) +
        static_cast<double>(axis.divisor) * static_cast<double>(axis.src_size + 4) +
        static_cast<double>(std::abs(axis.low) + std::abs(axis.high) + std::abs(axis.padded_end));
    if (extent > 0x1p29 || axis.divisor > 1 << 24) return "its positions need 64 bits";
  }
  if (std::max(shape.input_pitch(-1), shape.output_count()) > 1 << 30)
    return "its offsets need 64 bits";
  return nullptr;
}

SlidingTiling::SlidingTiling(const Shape& shape, int lanes, const DeviceFacts& facts)
    : height(shape[window::height]),
      width(shape[window::width]),
      backward(shape[window::width].backward),
      is_mean(shape[window::width].weighting >= window::Weighting::mean),
      channels(static_cast<int>(shape[window::channels].outputs())),
      in_row(width.inputs * channels),
      in_plane(height.inputs * in_row),
      out_row(width.outputs * channels),
      out_plane(height.outputs * out_row),
      units(channels / lanes),
      columns(width.outputs),
      items(static_cast<int>(shape[planes].outputs()) * columns * units) {
  // Long chunks pay for a thread's start and read few rows twice. Short ones end together.
  constexpr std::int64_t groups_each = 16;
  constexpr std::int64_t least_rows = 4;
  constexpr std::int64_t most_rows = 16;
  const std::int64_t blocks = divide_up(items, usual_threads * (lanes == 1 ? scalar_columns : 1));
  const std::int64_t all_rows = blocks * height.outputs;
  const std::int64_t rows = std::clamp(
      all_rows / (groups_each * facts.multiprocessors),
      std::clamp<std::int64_t>(all_rows / (4 * facts.multiprocessors), 1, least_rows), most_rows);
  chunks = divide_up(height.outputs, rows);
  chunk_rows = static_cast<int>(divide_up(height.outputs, chunks));
  groups = static_cast<int>(blocks * chunks);
}

GlobalTiling::GlobalTiling(std::int64_t planes, std::int64_t length, std::int64_t units,
                           bool may_split, const DeviceFacts& facts)
    : planes(planes), length(length), units(units) {
  constexpr std::int64_t usual_units = 32;
  constexpr std::int64_t least_loads = 8;
  constexpr std::int64_t most_loads = 512;  // Of a thread: a longer sum would lose accuracy.
  chunks = divide_up(units, usual_units);
  group_units = divide_up(units, chunks);
  const auto slices = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(
      std::clamp<std::int64_t>(length / least_loads, 1, usual_threads / group_units)));
  log_slices = std::countr_zero<std::uint64_t>(slices);
  group_planes = static_cast<int>(usual_threads / group_units / slices);

  // A second launch costs as much as a few dozen loads, one after another.
  const std::int64_t loads = divide_up(length, slices);
  const std::int64_t wanted =
      divide_up(std::int64_t{16} * facts.multiprocessors, divide_up(planes, group_planes) * chunks);
  const std::int64_t parts =
      !may_split || loads < 8 * least_loads
          ? 1
          : std::max(std::min(wanted, loads / (2 * least_loads)), divide_up(loads, most_loads));
  segment_length = divide_up(loads, parts) * slices;
  segments = divide_up(length, segment_length);
}

}  // namespace treadle::detail::gpu
