#include "cpu/contraction_runs.hpp"

#include <algorithm>

#include "cpu/cursor.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

/// The bounds of the one field along which `step` moves.
Bounds field_of(Bounds bounds, Position step) {
  const Position above = bounds.guards & (step | (0 - step));
  return {above & (0 - above), bounds.sizes};
}

}  // namespace

void list_terms(const Product& product, const Blocking& blocking, std::int64_t chunk,
                std::vector<Run>& runs) {
  runs.clear();
  const std::int64_t terms = count(product.terms);
  if (terms == 0) return;
  const std::int64_t inner = product.terms[0].size;
  const std::int64_t across = divide_up(inner, blocking.inner);
  const std::int64_t first = chunk % across * blocking.inner;
  const std::int64_t length = std::min(blocking.inner, inner - first);
  // Packed weights start each run at a whole word.
  const std::int64_t room =
      round_up(length, product.packing.columns > 0 ? product.packing.terms : 1);
  const std::int64_t from = chunk / across * blocking.outer;
  const std::int64_t end = std::min(from + blocking.outer, terms / inner);
  const auto outer = std::span(product.terms).subspan(1);
  for (std::int64_t i = from; i < end;) {
    const Run line{offsets(outer, i), 0, 0};
    for (std::int64_t j = 0; j < line.first.size && i < end; ++j, ++i) {
      const Run run = part_of(part_of(line, outer[0], j, j), product.terms[0], first, first);
      runs.push_back({run.first, (i - from) * room, length});
    }
  }
}

void list_rows(const Product& product, std::int64_t first, std::int64_t rows,
               std::vector<Run>& runs) {
  runs.clear();
  for (std::int64_t done = 0; done < rows; done += runs.back().length) {
    const Extent row = offsets(product.rows, first + done);
    runs.push_back({row, done, std::min(row.size, rows - done)});
  }
}

StripCutter::Reach StripCutter::reach_of(const Product& product, Position position) {
  Reach reach{};
  for (const Extent& axis : product.terms) {
    if (axis.position == 0) continue;
    std::int64_t first = 0;
    std::int64_t end = axis.size;
    clip(field_of(product.bounds, axis.position), position, axis.position, first, end);
    reach[0] += first * axis.position;
    reach[1] += (end - 1) * axis.position;
    if (first == end) return {1, 0};
  }
  return product.bounds.contains(position + reach[0]) ? reach : Reach{1, 0};
}

void StripCutter::add(const Reach& reach, const Run& run, const Extent& step) {
  std::size_t number = 0;
  while (number < kind_count_ &&
         (kinds_[number].reach[0] != reach[0] || kinds_[number].reach[1] != reach[1])) {
    ++number;
  }
  if (number == kinds_.size()) kinds_.emplace_back();
  Kind& kind = kinds_[number];
  if (number == kind_count_) {
    ++kind_count_;
    kind.reach = reach;
    kind.rows = 0;
    kind.runs.clear();
  }
  kind.rows += run.length;
  if (!kind.runs.empty()) {
    Run& last = kind.runs.back();
    const Run next = part_of(last, step, last.length, last.length);
    if (next.start == run.start && next.first.a == run.first.a && next.first.dst == run.first.dst &&
        next.first.position == run.first.position) {
      last.length += run.length;
      return;
    }
  }
  kind.runs.push_back(run);
}

void StripCutter::sort_in(const Product& product, const Run& run) {
  const Extent& step = product.rows[0];
  const Position position = product.origin + run.first.position;
  // The rows between these have all the terms along their axis, so they are of one kind.
  std::int64_t inner = 0;
  std::int64_t inner_end = run.length;
  if (step.position != 0) {
    const Bounds field = field_of(product.bounds, step.position);
    clip(field, position, step.position, inner, inner_end);
    clip(field, position + span_of(product.terms), step.position, inner, inner_end);
  }
  for (std::int64_t first = 0, end = 0; first < run.length; first = end) {
    end = first == inner && inner < inner_end ? inner_end : first + 1;
    add(reach_of(product, position + first * step.position), part_of(run, step, first, end), step);
  }
}

void StripCutter::sort_by_tap(const Product& product, const Run& run, Position tap) {
  const Extent& step = product.rows[0];
  std::int64_t first = 0;
  std::int64_t end = run.length;
  clip(product.bounds, product.origin + run.first.position + tap, step.position, first, end);
  if (first > 0) add({1, 0}, part_of(run, step, 0, first), step);
  if (first < end) add({}, part_of(run, step, first, end), step);
  if (end < run.length) add({1, 0}, part_of(run, step, end, run.length), step);
}

void StripCutter::cut_kinds(const Extent& step, int most) {
  for (const Kind& kind : std::span(kinds_).first(kind_count_)) {
    const Run* run = kind.runs.data();
    std::int64_t used = 0;
    for (std::int64_t left = kind.rows; left > 0; left -= strips_.back().rows) {
      // No strip is to be left with a tile or less.
      const std::int64_t rows = left <= most ? left : left < most + 2 * tile_rows ? most / 2 : most;
      const std::size_t first = runs_.size();
      for (std::int64_t wanted = rows; wanted > 0; wanted -= runs_.back().length) {
        const std::int64_t end = std::min(run->length, used + wanted);
        runs_.push_back(part_of(*run, step, used, end));
        used = end == run->length ? 0 : end;
        if (used == 0) ++run;
      }
      strips_.push_back(
          {std::span(runs_).subspan(first), static_cast<int>(rows), left == kind.rows});
    }
  }
  kind_count_ = 0;
}

std::span<const Strip> StripCutter::cut(std::int64_t owner, const Product& product,
                                        const Blocking& blocking, const Block& block,
                                        Position tap) {
  if (cut_for_ == std::array{owner, block.row}) return strips_;
  cut_for_ = {};  // In case memory runs out.
  const Extent& step = product.rows[0];
  list_rows(product, block.row, block.rows, lines_);
  kind_count_ = 0;
  strips_.clear();
  // The strips point into the runs, which must not move.
  runs_.clear();
  runs_.reserve(2 * block.rows);
  for (const Run& line : lines_) {
    if (blocking.by_taps) {
      sort_by_tap(product, line, tap);
    } else if (blocking.skips_padding) {
      sort_in(product, line);
    } else {
      add({}, line, step);
    }
  }
  cut_kinds(step, blocking.strip());
  cut_for_ = {owner, block.row};
  return strips_;
}

}  // namespace treadle::detail::cpu::gemm
