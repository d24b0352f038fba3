#include "cpu/line_tiling.hpp"

#include <cmath>

#include "cpu/quick_reduction_kernels.hpp"

namespace treadle::detail::cpu {
namespace {

using Int = std::int64_t;
using Form = LineTiling::Form;

/// Elements of a tile: with its output, it fills a first-level cache.
constexpr Int tile_size = 4096;
/// The same for the second level, which softmax uses so as to compute its exponentials once.
constexpr Int large_tile_size = 1 << 16;
constexpr Int widest_vector = 16;
constexpr Int enough_groups = 8;

Form form_of(const LineProblem& problem, const LineLayout& layout) {
  const bool in_columns = layout.inner > 1;
  const Form plain = in_columns ? Form::columns : Form::rows;
  for (int role = 0; role < LineSlots::roles; ++role) {
    if (problem.whole[role] >= 0 && layout.views[role].step != layout.inner) return plain;
  }
  if (problem.kind == LineKind::whole) return plain;
  const bool is_quick = problem.kind == LineKind::summation || problem.kind == LineKind::reduce;
  const Int short_row = is_quick ? QuickBlock::least_row - 1 : 47;
  if (layout.outer > 1 && layout.length * layout.inner <= (in_columns ? 256 : short_row)) {
    return Form::turned_to_columns;
  }
  return in_columns && layout.inner < 12 ? Form::turned_to_rows : plain;
}

/// Whether columns are best shared out by whole rows, though they are few. In the cache, threads
/// that write parts of the same rows take each other's lines, for which their prefetchers reach.
bool shares_by_rows(const LineProblem& problem, const LineLayout& layout) {
  if (layout.length < 96) return false;
  if (problem.kind == LineKind::normalize && problem.formula.supplied_statistics) return true;
  // Below that size, one thread is done before two have met twice.
  const Int size = layout.length * layout.inner;
  return (problem.kind == LineKind::normalize || problem.kind == LineKind::norm_gradient) &&
         layout.outer == 1 && size >= 3 << 15 && size <= 1 << 20;
}

/// The size of equal parts of `whole` that are no larger than about `most`.
Int even_part(Int whole, Int most, Int unit) {
  return std::min(whole, divide_up(divide_up(whole, divide_up(whole, most)), unit) * unit);
}

}  // namespace

LineTiling::LineTiling(const LineProblem& problem, const LineLayout& layout)
    : LineShape(layout), form(form_of(problem, layout)) {
  // A small problem still makes a few tasks.
  const Int task_size = std::clamp<Int>(lines() * length / 4, 1 << 14, 1 << 16);
  const bool keeps = problem.kind == LineKind::softmax && !problem.formula.log;
  const bool by_rows = form == Form::columns && shares_by_rows(problem, layout);
  // A split leaves a state for each line, so it has at least so many positions.
  const Int least_split = by_rows ? 24 : 128;
  if (form == Form::turned_to_columns) {
    tile_positions = length;
    tile_lines =
        inner * std::min(outer, even_part(outer, tile_size / (length * inner), widest_vector));
    blocks = divide_up(lines(), tile_lines);
  } else if (form == Form::columns) {
    // A vector of columns has a fixed cost in each tile, which this many positions repay.
    const bool has_moments =
        problem.kind == LineKind::normalize && !problem.formula.supplied_statistics;
    const Int least = has_moments ? 32 : 8;
    const bool whole_lines = length <= (keeps ? 512 : least);
    const Int depth = whole_lines ? length : least;
    Int width = std::clamp<Int>(2 * tile_size / depth, 128, 1024);
    if (!whole_lines) {
      // Whole rows come from memory twice as fast as parts of them, if splits give enough tasks.
      const Int splits = std::max<Int>(length / least_split, 1);
      const Int parts = divide_up(by_rows ? 2 : enough_groups, outer * splits);
      width = std::clamp<Int>(inner / parts, width, 2048);
    }
    tile_lines = even_part(inner, width, widest_vector);
    tile_positions =
        whole_lines ? length : even_part(length, std::max(least, tile_size / tile_lines), 1);
    blocks = outer * divide_up(inner, tile_lines);
  } else {
    const bool whole_lines = keeps && length * inner <= large_tile_size;
    tile_positions = whole_lines ? length : even_part(length, 2 * tile_size / inner, granule);
    tile_lines = form == Form::rows ? std::clamp<Int>(tile_size / length, 1, outer) : inner;
    blocks = divide_up(lines(), tile_lines);
  }

  group_blocks = std::max<Int>(1, task_size / (tile_lines * length));
  if (problem.position_outputs[0] >= 0) {
    // Each group has sums for every position, in f32: few, but not so long that they drift.
    const auto most = static_cast<Int>(4 * std::sqrt(static_cast<double>(lines())));
    const Int group_lines = std::max<Int>(16, std::min(lines() / 64, most));
    group_blocks = std::max(divide_up(group_lines, tile_lines), std::min(group_blocks, most));
  }
  // Splitting costs a second reading from memory, so it is for few long lines.
  constexpr Int wanted_tasks = 64;
  constexpr Int most_merges = 256;
  const Int tiles = divide_up(length, tile_positions);
  Int wanted = divide_up(tiles, most_merges);
  if (groups() < enough_groups) {
    const Int work = std::min(lines(), group_blocks * tile_lines) * length;
    wanted = std::max(wanted, std::min(wanted_tasks / groups(), work / task_size));
    wanted = std::min(wanted, std::max(length / least_split, divide_up(tiles, most_merges)));
  }
  split_positions = divide_up(tiles, wanted) * tile_positions;
}

Range LineTiling::block(Int number) const {
  if (form != Form::columns) {
    return {number * tile_lines, std::min(tile_lines, lines() - number * tile_lines)};
  }
  const Int across = divide_up(inner, tile_lines);
  const Int column = number % across * tile_lines;
  return {number / across * inner + column, std::min(tile_lines, inner - column)};
}

Runs LineTiling::runs(Range lines, Range positions, LineView view) const {
  if (form == Form::rows) {
    return {lines.first * view.outer_stride + positions.first, lines.count, positions.count,
            view.outer_stride};
  }
  const Int start = lines.first / inner * view.outer_stride;
  if (form == Form::turned_to_columns) {
    return {start, lines.count / inner, length * inner, view.outer_stride};
  }
  return {start + positions.first * view.step + lines.first % inner, positions.count, lines.count,
          view.step};
}

}  // namespace treadle::detail::cpu
