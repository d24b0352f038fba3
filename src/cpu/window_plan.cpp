// How large a window problem's tiles are, and which task takes which.

#include <algorithm>

#include "cpu/window_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

using window::Box;
using window::Fold;
using window::Tile;
using enum window::Dimension;

bool is_one_run(const window::Shape& shape, const Tile& tile) {
  int axis = dimensions - 1;
  while (axis > 0 && tile.outputs[axis] == shape[axis].outputs()) --axis;
  return std::all_of(tile.outputs, tile.outputs + axis, [](std::int64_t n) { return n == 1; });
}

/// So many outputs outweigh the start of a task.
std::int64_t task_outputs(const window::Shape& shape) {
  return divide_up(24576, window::most_taps(shape) + 2);
}

}  // namespace

FoldPlan::FoldPlan(const CpuDevice& device, const window::Shape& shape, Fold fold, float initial)
    : kernels(window_kernels(device.target)),
      narrow_kernels(narrow_window_kernels(device.target)),
      shape(shape),
      fold(fold),
      initial(initial),
      wide(2 * shape[channels].outputs() > kernels.lanes),
      lanes_first(!wide && fold == Fold::sum && !shape.divides() &&
                  window::most_taps(shape[width]) <= LaneTable::most_early_taps &&
                  shape[depth].outputs() * shape[height].outputs() >
                      shape[depth].inputs() * shape[height].inputs()),
      has_small_denominators(std::max(window_extent(shape[depth]) * window_extent(shape[height]),
                                      window_extent(shape[width])) <= 6),
      vector_step(kernels.lanes),
      // Larger tiles list their taps less often, but each thread needs a few tasks.
      most_unbuffered(std::clamp<std::int64_t>(shape.output_count() / 16 / device.threads.count(),
                                               small_tile, 8 * small_tile)),
      most_shared(
          std::max<std::int64_t>({divide_up(shape.output_count(), 4), task_outputs(shape), 1024})) {
  // Where inputs lie further apart than outputs, vectors of whole columns stay within the reach of
  // a permutation.
  if (!wide && window::span(shape[width], 2) > window::span(shape[width], 1) + 1) {
    vector_step -= static_cast<int>(kernels.lanes % shape[channels].outputs());
  }
}

bool FoldPlan::goes_along_rows() const {
  if (window::is_indexed(fold)) return shortcut == Shortcut::pairs && fold != Fold::select;
  return vector_step % shape[channels].outputs() == 0 &&
         vector_step / shape[channels].outputs() % window::period(shape[width]) == 0;
}

bool FoldPlan::holds(const Tile& tile) const {
  const std::int64_t rows = tile.output_rows();
  const std::int64_t column_taps = window::most_taps(shape[width]);
  if (rows > TapTable::most_lines || rows * window::most_row_taps(shape) > TapTable::most_taps ||
      tile.outputs[width] > TapTable::most_lines ||
      tile.outputs[width] * column_taps > TapTable::most_taps ||
      (!in_place && tile.input_rows() * tile.input_row_size() > room)) {
    return false;
  }
  if (pixels_first) {
    return tile.input_row_size() + 2 * tile.output_row_size() + 4 * granule <= large_tile;
  }
  if (shortcut == Shortcut::pixels) return tile.input_row_size() + granule <= room;
  const std::int64_t row = divide_up(tile.output_row_size(), vector_step) * kernels.lanes;
  return wide || (row <= LaneTable::most_row && row * column_taps <= LaneTable::most_values &&
                  (lanes_first ? tile.input_rows() * tile.output_row_size()
                               : rows * tile.input_row_size()) <= room);
}

std::optional<Tile> FoldPlan::choose_tile(bool is_f32,
                                          const std::function<bool(const Tile&)>& also) {
  const std::int64_t all_channels = shape[channels].outputs();
  const auto choose = [&] {
    // Loops that go once over their outputs don't need them in the first-level cache.
    const int most = in_place || lanes_first || pixels_first ? room : room / 2;
    const auto fits = [&](const Tile& tile) {
      const bool is_unbuffered =
          writes_rows || (writes_in_place && in_place && wide && is_one_run(shape, tile));
      const std::int64_t outputs = tile.output_rows() * tile.output_row_size();
      return outputs <= (is_unbuffered ? std::max<std::int64_t>(most_unbuffered, most) : most) &&
             (!wide || outputs <= most_shared) && holds(tile) && (!also || also(tile));
    };
    // What is read twice then comes from the cache, and long runs matter more.
    const int side = in_place ? 1 : room == small_tile ? 8 : wide ? 4 : 1;
    return window::choose_tile(
        shape, {wide ? cache_line / 4 : static_cast<int>(all_channels), side, fits});
  };
  const bool pixels = shortcut == Shortcut::pixels;
  if (pixels_first) room = large_tile;  // The more rows, the fewer are folded in two tiles.
  in_place = (wide || pixels) && is_f32;
  if (in_place) {
    const std::optional<Tile> tile = choose();
    if (tile && window::has_short_offsets(shape, *tile) &&
        (pixels || (all_channels - 1) % tile->outputs[channels] + 1 >= kernels.lanes)) {
      return tile;
    }
    in_place = false;
  }
  // A small tile would have few of such rows, or few of the channels of windows that overlap.
  const bool overlaps = window::span(shape[height], 2) < 2 * window::span(shape[height], 1);
  if (wide ? overlaps : writes_rows && shape.output_pitch(height) > 512) room = large_tile;
  const std::optional<Tile> tile = choose();
  const auto is_whole = [&](int axis) { return tile->outputs[axis] == shape[axis].outputs(); };
  if (shortcut == Shortcut::planes && !(tile && is_whole(height) && is_whole(width))) {
    shortcut = Shortcut::none;
  }
  if (!tile || wide || pixels || is_whole(width)) return tile;
  // A part of one row is contiguous, and so needs no copy.
  if (shape[depth].is_identity() && shape[height].is_identity() && goes_along_rows()) {
    Tile part = *tile;
    for (const int axis : {planes, depth, height}) part.outputs[axis] = part.inputs[axis] = 1;
    return part;
  }
  // Parts of several rows must be copied in and out, and the processor can't foresee them.
  room = large_tile;
  return choose();
}

TileWalk::TileWalk(const CpuDevice& device, const FoldPlan& plan, const Tile& tile)
    : threads_(device.threads),
      shape_(plan.shape),
      tile_(tile),
      // The columns' table is dear, so the tiles that share one follow each other.
      order_(plan.wide ? decltype(order_){channels, height, width, depth, planes}
                       : decltype(order_){channels, planes, height, depth, width}),
      tiles_(window::tile_count(shape_, tile)) {
  for (int axis = 0; axis < dimensions; ++axis)
    counts_[axis] = window::tile_count(shape_, tile, axis);
  // Each task lists its tables anew. A few for each thread still let one help another, but only
  // long ones repay moving their data to the helper's cache.
  const std::int64_t threads = threads_.count();
  const std::int64_t most = shape_.output_count() / task_outputs(shape_);
  std::int64_t tasks = std::min({tiles_, most, std::clamp(most / 32, threads, 6 * threads)});
  if (!plan.wide) {
    // The lanes' table costs as much as a hundred rows, which only idle threads can spare.
    const std::int64_t rows = shape_.output_count() / tile.output_row_size();
    tasks = std::min(tasks, std::max(rows / 256, std::min(threads, rows / 16)));
  }
  tasks_ = tasks > threads ? tasks / threads * threads : std::max<std::int64_t>(tasks, 1);
}

Box TileWalk::after(Box box) const {
  for (const int axis : order_) {
    const std::int64_t next = box.start[axis] + box.count[axis];
    box.start[axis] = next < shape_[axis].outputs() ? next : 0;
    box.count[axis] =
        static_cast<int>(std::min(tile_.outputs[axis], shape_[axis].outputs() - box.start[axis]));
    if (box.start[axis] > 0) break;
  }
  return box;
}

Box TileWalk::box(std::int64_t number) const {
  Box box{};
  for (const int axis : order_) {
    const std::int64_t outer = window::divide_down(number, counts_[axis]);
    box.place(shape_, axis, number - outer * counts_[axis], static_cast<int>(tile_.outputs[axis]));
    number = outer;
  }
  return box;
}

}  // namespace treadle::detail::cpu
