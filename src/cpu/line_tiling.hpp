#pragma once

// How a `LineProblem` is cut into tiles and tasks. The cuts depend on the problem alone, so sums
// are added in the same order at any thread count.

#include "core/line_problem.hpp"
#include "cpu/cursor.hpp"

namespace treadle::detail::cpu {

/// Neighbouring lines, or positions.
struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// A tile's place in a tensor: `count` contiguous runs of `length` elements.
struct Runs {
  std::int64_t offset;
  std::int64_t count;
  std::int64_t length;
  std::int64_t stride;

  bool is_contiguous() const { return count == 1 || stride == length; }
};

/// Lines are cut into blocks and their positions into splits. A task has a group of blocks in one
/// split, which it goes through in tiles that fit the first-level cache.
struct LineTiling : LineShape {
  /// Vectors lie along whichever of lines and columns is long. If that is not the contiguous one,
  /// a tile is turned on its way in and out.
  enum class Form : std::uint8_t { rows, columns, turned_to_rows, turned_to_columns };

  LineTiling(const LineProblem& problem, const LineLayout& layout);

  Form form;
  std::int64_t tile_lines = 1;
  std::int64_t tile_positions = 1;
  std::int64_t blocks = 1;
  std::int64_t group_blocks = 1;
  std::int64_t split_positions = 1;

  bool is_turned() const { return form >= Form::turned_to_rows; }
  bool in_columns() const { return form == Form::columns || form == Form::turned_to_columns; }
  std::int64_t groups() const { return divide_up(blocks, group_blocks); }
  std::int64_t splits() const { return divide_up(length, split_positions); }
  /// Whether a target's sums come from several tasks or lines.
  bool is_shared() const { return splits() > 1 || members() > 1; }

  Range block(std::int64_t number) const;
  Range split(std::int64_t number) const {
    return {number * split_positions, std::min(split_positions, length - number * split_positions)};
  }
  Runs runs(Range lines, Range positions, LineView view) const;
  /// The view whose offsets are flat indices.
  LineView flat() const { return {length * inner, inner}; }

  /// Whether a tile has its lines in their order.
  bool keeps_order() const { return form != Form::turned_to_columns || inner == 1; }
  /// Calls `visit(place, line, target)` for each line, with its place in the tile.
  template <class Visit>
  void for_each_line(Range lines, const Visit& visit) const {
    const std::int64_t columns = keeps_order() ? 1 : inner;
    const std::int64_t outers = lines.count / columns;
    std::int64_t high = lines.first / low / middle;
    std::int64_t digit = lines.first / low % middle;
    std::int64_t rest = lines.first % low;
    for (std::int64_t i = 0, line = lines.first; i < outers; ++i) {
      for (std::int64_t column = 0; column < columns; ++column) {
        visit(column * outers + i, line++, middle_is_target ? digit : high * low + rest);
        if (++rest < low) continue;
        rest = 0;
        if (++digit < middle) continue;
        digit = 0;
        ++high;
      }
    }
  }
};

}  // namespace treadle::detail::cpu
