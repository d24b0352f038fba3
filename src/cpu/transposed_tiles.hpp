#pragma once

#include <algorithm>

#include "core/device.hpp"
#include "cpu/cursor.hpp"
#include "cpu/evaluator.hpp"

namespace treadle::detail::cpu {

/// Where one of the rectangles starts into which a `Transposition` is cut.
struct TileCorner {
  /// Each plane has `down` by `across` rectangles, of which all but the last have this size.
  TileCorner(const Transposition& turn, std::int64_t number, std::int64_t down, std::int64_t across,
             std::int64_t height, std::int64_t width)
      : row(number / across / turn.middle % down * height), column(number % across * width) {
    const std::int64_t middle = number / across % turn.middle;
    const std::int64_t outer = number / across / turn.middle / down;
    index = ((outer * turn.rows + row) * turn.middle + middle) * turn.columns + column;
  }

  std::int64_t row;
  std::int64_t column;
  std::int64_t index;  ///< Flat.
};

/// How a `Transposition` is cut into tiles and tasks.
class TransposedTiles {
 public:
  /// A tile has the usual size, unless the tensor is narrow one way.
  TransposedTiles(const Program& program, const Transposition& turn, std::int64_t usual_height)
      : program_(program), turn_(turn), width_(std::min(turn.columns, usual_width)) {
    const std::int64_t size = usual_height * usual_width;
    height_ = std::min(turn.rows, size / width_ / 16 * 16);
    width_ = std::min(turn.columns, std::max(width_, size / height_ / granule * granule));
    // Whole rows are one run, unless they are long and would share the cache's sets.
    joined_ =
        width_ == turn.columns && turn.middle == 1 && (width_ < 2 * granule || width_ % 16 != 0);
    line_ = program.is_dense(program.dst) && width_ < turn.columns
                ? cache_line / size_of(program.dst.type)
                : 0;
    across_ = divide_up(turn.columns, width_);
    down_ = divide_up(turn.rows, height_);
    tiles_ = program.count / turn.columns / turn.rows * across_ * down_;
    batch_ = std::max<std::int64_t>(1, size / (width_ * height_));
  }

  std::int64_t tasks() const { return divide_up(tiles_, batch_); }
  /// One that is no power of two spreads a column over the cache's sets. A line more is read.
  std::int64_t pitch() const { return joined_ ? width_ : width_ + (line_ | 16); }
  /// Elements that hold a tile wherever they start.
  std::int64_t room() const { return height_ * pitch() + 2 * granule; }

  /// For each of a task's tiles, calls `read(source, rows, columns)`, and then
  /// `write(flat_index, length, place_in_tile)` for its runs.
  template <class Read, class Write>
  void run(const Call& call, std::int64_t task, const Read& read, const Write& write) const {
    const Access& operand = program_.steps[turn_.step].operand;
    const std::int64_t row_length = turn_.columns * turn_.middle;
    for (std::int64_t i = task * batch_; i < std::min(tiles_, (task + 1) * batch_); ++i) {
      const TileCorner place(turn_, i, down_, across_, height_, width_);
      const std::int64_t column = place.column;
      const std::int64_t corner = place.index;
      const std::int64_t rows = std::min(height_, turn_.rows - place.row);
      const std::int64_t left = turn_.columns - column;
      // Where a row is cut, the cut moves on to the next cache line, so that lines are written
      // whole.
      const auto cut = [&](std::int64_t start, std::int64_t at) {
        return std::min(left, at + (column + at > 0 ? to_next_line(call, start + at) : 0));
      };
      const bool is_aligned =
          line_ == 0 || (row_length % line_ == 0 && cut(corner, width_) <= width_);
      const std::int64_t offset = Cursor(program_.axes_of(operand), corner).offset();
      read(call.locate(operand) + offset * size_of(operand.type), rows,
           std::min(left, is_aligned ? width_ : width_ + line_));
      if (joined_) {
        write(corner, rows * left, 0);
        continue;
      }
      constexpr std::int64_t rows_ahead = 8;
      for (std::int64_t r = 0; r < rows; ++r) {
        const std::int64_t start = corner + r * row_length;
        if (column == 0) ask_for_edge(call, start + rows_ahead * row_length);
        const std::int64_t first = cut(start, 0);
        const std::int64_t end = cut(start, width_);
        if (end == left) ask_for_edge(call, start + rows_ahead * row_length + left);
        if (end > first) write(start + first, end - first, r * pitch() + first);
      }
    }
  }

 private:
  static constexpr std::int64_t usual_width = 256;

  std::int64_t to_next_line(const Call& call, std::int64_t index) const {
    if (line_ == 0) return 0;
    const int size = size_of(program_.dst.type);
    const std::byte* place = call.locate(program_.dst) + index * size;
    return (align_to_line(place) - place) / size;
  }

  /// A cache line that two runs share can't be stored past the cache, and would be waited for.
  void ask_for_edge(const Call& call, std::int64_t index) const {
    if (!program_.is_dense(program_.dst)) return;
    const std::byte* edge = call.locate(program_.dst) + index * size_of(program_.dst.type);
    if (edge != align_to_line(edge)) __builtin_prefetch(edge);
  }

  const Program& program_;
  Transposition turn_;
  std::int64_t width_;
  std::int64_t height_;
  bool joined_;
  std::int64_t line_;  // Elements in a cache line of a dense destination whose rows are cut, or 0.
  std::int64_t across_;
  std::int64_t down_;
  std::int64_t tiles_;
  std::int64_t batch_;
};

}  // namespace treadle::detail::cpu
