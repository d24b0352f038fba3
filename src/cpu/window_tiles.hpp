#pragma once

// How the window family walks its tensors on the CPU: a tile at a time, as f32 in the cache.

#include <array>
#include <utility>

#include "core/window_problem.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/narrow_window_kernels.hpp"

namespace treadle::detail::cpu {

/// The most inputs or outputs of a tile that fits the first-level cache, and of one that is to hold
/// a few long rows, or many channels of windows that overlap.
inline constexpr int small_tile = 8192;
inline constexpr int large_tile = 32768;

/// With room for the vectors that reach past its end.
template <int Size>
struct alignas(cache_line) TileBuffer {
  float values[Size + granule];
};

struct FoldTables {
  TapTable rows;
  TapTable columns;
  LaneTable lanes;
  PixelTable pixels;
  SmallPlanes planes;
  TileBuffer<large_tile> half_folded;
};

/// What a task works in. It is too large for a stack, and most tasks touch little of it.
struct TileMemory {
  /// This thread's.
  static TileMemory& take();

  FoldTables tables[2];
  TileBuffer<granule + large_tile> buffers[5];
};

/// The distances between neighbours along each axis.
using BoxPitches = std::array<std::int64_t, window::dimensions>;
BoxPitches output_pitches(const window::Shape& shape);

std::int64_t offset_of(const window::Box& box, const BoxPitches& pitches);

/// The most positions of a window, padding included.
double window_extent(const window::Mapping& axis);

/// Calls `visit(done, offset, length)` for the box's contiguous runs in an array.
template <class Visit>
void for_each_run(const window::Box& box, const BoxPitches& pitches, const Visit& visit) {
  const int elements = box.elements();
  int outer = window::width;
  int length = box.count[window::channels];
  for (; outer >= 0 && (pitches[outer] == length || box.count[outer] == 1); --outer) {
    length *= box.count[outer];
  }
  int position[window::dimensions] = {};
  std::int64_t offset = offset_of(box, pitches);
  for (int done = 0; done < elements; done += length) {
    visit(done, offset, length);
    for (int axis = outer; axis >= 0; --axis) {
      offset += pitches[axis];
      if (++position[axis] < box.count[axis]) break;
      offset -= std::exchange(position[axis], 0) * pitches[axis];
    }
  }
}

/// Gives boxes of an array of `size` elements as dense, padded arrays of f32.
struct BoxReader {
  BoxReader(const CpuDevice& device, const void* data, DType type, const BoxPitches& pitches,
            std::int64_t size);
  /// In the array itself if it has a granule on either side there, or else copied to `buffer`.
  const float* read(const window::Box& box, float* buffer) const;

  const std::byte* data;
  DType type;
  BlockKernels<float>::Load load;
  BoxPitches pitches;
  std::int64_t size;
};

BoxReader input_reader(const CpuDevice& device, const Call& call, const Access& tensor,
                       const window::Shape& shape);

/// Sends boxes of results through an epilogue.
class BoxWriter {
 public:
  BoxWriter(const CpuDevice& device, Program program, const window::Shape& shape,
            bool streaming = false);

  /// Whether results are best computed right in the destination.
  bool is_direct() const { return plain_ && cached_; }
  bool is_plain() const { return plain_; }
  /// The box's first element in a destination that `is_plain`.
  float* corner(const Call& call, const window::Box& box) const {
    return reinterpret_cast<float*>(call.locate(epilogue_.program().dst)) +
           offset_of(box, pitches_);
  }
  /// Where to compute a box as a dense array, with nothing written past it. Null: in a buffer.
  /// Unless the destination is `cached`, the stores there should stream.
  float* target(const Call& call, const window::Box& box) const;
  void write(const Call& call, const window::Box& box, const float* values) const;
  /// The destination, if it is dense and its stores go through the cache.
  const Access* cached() const { return cached_ ? &epilogue_.program().dst : nullptr; }
  const BoxPitches& pitches() const { return pitches_; }
  /// Ends a task.
  void finish() const { epilogue_.finish(); }

 private:
  Evaluator<float> epilogue_;
  BoxPitches pitches_;
  bool cached_;
  bool plain_;  // Dense f32, with no steps.
};

/// How a problem's tiles are folded.
struct FoldPlan {
  /// Which of the `NarrowWindowKernels` takes the tiles that it can.
  enum class Shortcut : std::uint8_t { none, pixels, pairs, planes };

  FoldPlan(const CpuDevice& device, const window::Shape& shape, window::Fold fold, float initial);

  /// Comes before `choose_tile`. The caller's input buffers then need a granule before them.
  void choose_shortcut();
  /// Whether its loops are fast on one row alone: each vector has the taps of the one before.
  bool goes_along_rows() const;
  /// Whether the tables and buffers have room for such a tile.
  bool holds(const window::Tile& tile) const;
  /// The largest tile that it holds, and that `also` accepts. With `is_f32`, the inputs and
  /// any saved bytes are then read where they are in the tensor, if that can be done.
  std::optional<window::Tile> choose_tile(
      bool is_f32, const std::function<bool(const window::Tile&)>& also = {});

  /// Whether a tile that is not `wide` takes one pass for its rows and one for its lanes.
  bool folds_rows_apart() const {
    return !window::is_indexed(fold) &&
           !(shape[window::depth].is_identity() && shape[window::height].is_identity());
  }

  /// Whether it is `lanes_first` or `pixels_first`, with rows that repay a loop each.
  bool has_long_rows() const {
    return (lanes_first || pixels_first) &&
           shape.output_pitch(window::height) > LaneTable::most_short_vectors * kernels.lanes;
  }

  WindowKernels kernels;
  NarrowWindowKernels narrow_kernels;
  Shortcut shortcut = Shortcut::none;
  /// Contiguous tiles need no buffer for their outputs. It is set before `choose_tile`.
  bool writes_in_place = false;
  /// Long rows go straight to the destination, however far apart they lie.
  bool writes_rows = false;
  bool fits_cache = false;  ///< All of the call's tensors do.
  window::Shape shape;
  window::Fold fold;
  float initial;
  /// Vectors run along the channels. Otherwise they run along a row, across its columns.
  bool wide;
  /// Not `wide`, and rows multiply: the fewer are folded along their lanes, and then together.
  bool lanes_first;
  bool pixels_first = false;    ///< The same order, for the shortcut `pixels`.
  bool has_small_denominators;  ///< See `FoldJob`.
  bool in_place = false;
  /// How far apart the vectors of a row start.
  int vector_step;
  int room = small_tile;         ///< For a tile's inputs, and for its outputs.
  std::int64_t most_unbuffered;  ///< Outputs of a tile that is written in place.
  std::int64_t most_shared;      ///< Outputs of a `wide` tile, so that a small problem has a few.
};

/// A task's tables. They are listed again only when the next box has other taps.
class TileFolder {
 public:
  TileFolder(const FoldPlan& plan, FoldTables& tables);

  /// Moves to a box of outputs, and returns the box that it reads.
  const window::Box& aim(const window::Box& out);
  /// The inputs, in the tensor or else copied to `buffer`.
  const float* fetch(const BoxReader& src, float* buffer) const;
  /// Names the box after this one, whose memory `run` then asks for.
  void expect(const Call& call, const window::Box& out, const BoxReader& src, const BoxWriter& dst);
  /// Whether `run` writes past the box's outputs.
  bool spills() const;
  void run(const float* in, float* out, const void* in_indices = nullptr,
           float* out_indices = nullptr, bool streams = false);
  /// In place of `run`, if the plan's shortcut is `pixels`. Rows of outputs may lie apart.
  void run_pixels(const float* in, float* out, std::int64_t out_pitch, bool streams = false);

 private:
  FoldJob job_of(const float* in, float* out);
  bool takes_pairs() const;
  bool takes_planes() const;
  void list_pixels();
  void list_planes();
  void run_pairs(const FoldJob& job);
  void run_planes(const FoldJob& job);
  bool moves_by_planes(const window::Box& out) const;
  bool has_same_taps(int axis, const window::Box& out) const;
  void list_rows();
  void group_rows();
  void list_columns();
  void join_columns();
  void list_lanes();
  void join_lanes();

  const FoldPlan& plan_;
  window::Box out_{};
  window::Box in_{};
  std::array<int, window::dimensions> pitches_{};  // Of what the taps are read from.
  TapTable& rows_;
  TapTable& columns_;
  LaneTable& lanes_;
  PixelTable& pixels_;
  SmallPlanes& planes_;
  float* half_folded_;
  Lookahead lookahead_;
};

/// Deals a shape's tiles out to tasks. Results don't depend on how.
class TileWalk {
 public:
  TileWalk(const CpuDevice& device, const FoldPlan& plan, const window::Tile& tile);

  /// Calls `task(begin, end)` with runs of tile numbers.
  template <class Task>
  void run(const Task& task) const {
    threads_.run(tasks_, [&](std::int64_t i) { task(start_of(i), start_of(i + 1)); });
  }
  window::Box box(std::int64_t number) const;
  /// The next number's, with no divisions.
  window::Box after(window::Box box) const;

 private:
  std::int64_t start_of(std::int64_t task) const {
    return tiles_ / tasks_ * task + std::min(task, tiles_ % tasks_);
  }

  const Threads& threads_;
  window::Shape shape_;
  window::Tile tile_;
  std::array<int, window::dimensions> order_;  // Innermost first.
  std::array<std::int64_t, window::dimensions> counts_{};
  std::int64_t tiles_;
  std::int64_t tasks_;
};

/// For the kernels that have no tiles: calls `visit(index)` for each output.
template <class Visit>
void for_each_output(const Threads& threads, const window::Shape& shape, const Visit& visit) {
  constexpr std::int64_t task_taps = 1 << 14;
  const std::int64_t taps = window::most_taps(shape);
  const std::int64_t size = task_taps / std::clamp<std::int64_t>(taps, 1, task_taps);
  threads.run_in_batches(shape.output_count(), size, visit);
}

}  // namespace treadle::detail::cpu
