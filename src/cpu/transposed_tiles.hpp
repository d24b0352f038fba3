#pragma once

#include <algorithm>

#include "core/device.hpp"
#include "cpu/cursor.hpp"
#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// How a `Transposition` is cut into tiles and tasks.
class TransposedTiles {
 public:
  /// A tile has the usual size, unless the tensor is narrow one way.
  TransposedTiles(const Program& program, const Transposition& turn, std::int64_t usual_height,
                  std::int64_t usual_width)
      : program_(program), turn_(turn), width_(std::min(turn.columns, usual_width)) {
    const std::int64_t size = usual_height * usual_width;
    height_ = std::min(turn.rows, size / width_ / 16 * 16);
    width_ = std::min(turn.columns, std::max(width_, size / height_ / granule * granule));
    joined_ = width_ == turn.columns && turn.middle == 1 && width_ < 2 * granule;
    across_ = divide_up(turn.columns, width_);
    down_ = divide_up(turn.rows, height_);
    tiles_ = program.count / turn.columns / turn.rows * across_ * down_;
    batch_ = std::max<std::int64_t>(1, size / (width_ * height_));
  }

  std::int64_t tasks() const { return divide_up(tiles_, batch_); }
  /// One that is no power of two spreads a column over the cache's sets.
  std::int64_t pitch() const { return joined_ ? width_ : width_ + 16; }
  /// Elements that hold a tile wherever they start.
  std::int64_t room() const { return height_ * pitch() + 2 * granule; }

  /// For each of a task's tiles, calls `read(source, rows, columns)`, and then
  /// `write(flat_index, length, place_in_tile)` for its runs.
  template <class Read, class Write>
  void run(const Call& call, std::int64_t task, const Read& read, const Write& write) const {
    const Access& operand = program_.steps[turn_.step].operand;
    const std::int64_t row_length = turn_.columns * turn_.middle;
    for (std::int64_t i = task * batch_; i < std::min(tiles_, (task + 1) * batch_); ++i) {
      const std::int64_t column = i % across_ * width_;
      const std::int64_t middle = i / across_ % turn_.middle;
      const std::int64_t row = i / across_ / turn_.middle % down_ * height_;
      const std::int64_t outer = i / across_ / turn_.middle / down_;
      const std::int64_t corner =
          (outer * turn_.rows + row) * row_length + middle * turn_.columns + column;
      const std::int64_t rows = std::min(height_, turn_.rows - row);
      const std::int64_t columns = std::min(width_, turn_.columns - column);
      const std::int64_t offset = Cursor(program_.axes_of(operand), corner).offset();
      read(call.locate(operand) + offset * size_of(operand.type), rows, columns);

      constexpr std::int64_t rows_ahead = 8;
      for (std::int64_t r = 0; r < (joined_ ? 1 : rows); ++r) {
        const std::int64_t start = corner + r * row_length;
        ask_for_edge(call, start + rows_ahead * row_length);
        ask_for_edge(call, start + rows_ahead * row_length + columns);
        write(start, joined_ ? rows * columns : columns, r * pitch());
      }
    }
  }

 private:
  /// A cache line that two runs share can't be stored past the cache, and would be waited for.
  void ask_for_edge(const Call& call, std::int64_t index) const {
    if (!program_.is_dense(program_.dst)) return;
    const std::byte* edge = call.locate(program_.dst) + index * size_of(program_.dst.type);
    if (reinterpret_cast<std::uintptr_t>(edge) % cache_line != 0) __builtin_prefetch(edge);
  }

  const Program& program_;
  Transposition turn_;
  std::int64_t width_;
  std::int64_t height_;
  bool joined_;
  std::int64_t across_;
  std::int64_t down_;
  std::int64_t tiles_;
  std::int64_t batch_;
};

}  // namespace treadle::detail::cpu
