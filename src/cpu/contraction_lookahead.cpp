#include "cpu/contraction_lookahead.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/cursor.hpp"
#include "cpu/kernels.hpp"

namespace treadle::detail::cpu::gemm {

namespace {

std::int64_t lines_of(std::span<const Wish> wishes) {
  std::int64_t lines = 0;
  for (const Wish& wish : wishes) lines += wish.count;
  return lines;
}

}  // namespace

void Lookahead::add_rectangle(std::uintptr_t address, Side one, Side other,
                              std::vector<Wish>& list) {
  const auto spread = [](Side side) { return static_cast<std::uint64_t>(side.step - 1); };
  if (spread(other) < spread(one)) std::swap(one, other);
  if (spread(one) >= cache_line) return;
  std::int64_t bytes = one.count * one.step;
  if (other.step >= 0 && other.step < bytes + cache_line) {
    bytes += (std::exchange(other.count, 1) - 1) * other.step;
  }
  const std::int64_t lines = divide_up(bytes + static_cast<int>(address % cache_line), cache_line);
  // Each wish costs the kernel a branch, so a narrow rectangle is gone through lengthwise.
  if (lines <= 4 && other.count > lines) {
    for (std::int64_t i = 0; i < lines; ++i)
      list.push_back({address + i * cache_line, other.step, other.count});
    return;
  }
  for (std::int64_t i = 0; i < other.count; ++i) {
    const std::uintptr_t start = address + i * other.step;
    Wish* last = list.empty() ? nullptr : &list.back();
    if (last != nullptr && last->step == cache_line &&
        start == last->address + last->count * cache_line) {
      last->count += lines;
    } else {
      list.push_back({start, cache_line, lines});
    }
  }
}

/// Most taps read what a later one has read for the pixel or the line before.
void Lookahead::keep_distinct(std::span<const Run> terms, std::vector<Run>& kept) const {
  kept.clear();
  std::array<std::size_t, 2> later{};
  for (const Run& run : terms) {
    bool repeats = false;
    for (std::size_t axis = 0; axis < later.size(); ++axis) {
      const std::int64_t step = product_->rows[axis].a;
      std::size_t& i = later[axis];
      while (i + 1 < terms.size() && terms[i].first.a < run.first.a + step) ++i;
      repeats |= step > 0 && terms[i].first.a == run.first.a + step;
    }
    if (repeats) continue;
    const bool adjoins =
        !kept.empty() &&
        run.first.a == kept.back().first.a + kept.back().length * product_->terms[0].a;
    if (adjoins) {
      kept.back().length += run.length;
    } else {
      kept.push_back(run);
    }
  }
}

void Lookahead::add_b(const Stage& stage) {
  const int size = size_of(product_->b.type);
  const int panel = product_->packing.columns;
  const Side columns{divide_up(stage.block.columns, std::max(panel, 1)),
                     product_->columns.b * size};
  const std::int64_t step = product_->terms[0].b;
  for (auto next = all_next_terms_.begin(); next != all_next_terms_.end();) {
    Run run = *next++;
    for (; next != all_next_terms_.end(); ++next) {
      const std::int64_t distance = next->first.b - run.first.b;
      if (distance == run.length * step) {
        run.length += next->length;
      } else if (std::abs(distance) * size >= cache_line) {  // Else it shares this run's lines.
        break;
      }
    }
    const Side terms = panel > 0 ? Side{run.length * panel, size} : Side{run.length, step * size};
    add_rectangle(stage.b + run.first.b * size, terms, columns, for_stage_);
  }
}

void Lookahead::add_a(std::uintptr_t a, std::span<const Run> rows, std::span<const Run> terms) {
  const int size = size_of(product_->a.type);
  for (const Run& row : rows) {
    for (const Run& term : terms) {
      add_rectangle(a + (row.first.a + term.first.a) * size,
                    {term.length, product_->terms[0].a * size},
                    {row.length, product_->rows[0].a * size}, for_strip_);
    }
  }
}

void Lookahead::start_stage(const Product& product, const Blocking& blocking, const Stage& stage,
                            std::span<const Run> terms, const Stage& next) {
  product_ = &product;
  blocking_ = &blocking;
  a_ = stage.a;
  next_a_ = next.a;
  rows_left_ = stage.block.rows;
  list_terms(product, blocking, next.chunk, all_next_terms_);
  if (blocking.wishes_a) {
    keep_distinct(terms, terms_);
    keep_distinct(all_next_terms_, next_terms_);
    list_rows(product, next.block.row, std::min<std::int64_t>(next.block.rows, blocking.strip()),
              next_rows_);
  }
  const bool is_new = next.block.rows > 0 && (next.b != stage.b || next.chunk != stage.chunk);
  for_stage_.clear();
  if (blocking.wishes_b && is_new) add_b(next);
  granted_ = 0;
  lines_left_ = lines_of(for_stage_);
}

const Wish* Lookahead::wish(std::span<const Strip> strips, const Tiles& tiles) {
  for_strip_.clear();
  if (blocking_->wishes_a) {
    strips.size() > 1 ? add_a(a_, strips[1].runs, terms_) : add_a(next_a_, next_rows_, next_terms_);
  }
  std::int64_t words = 0;
  for (const Segment& segment : std::span(tiles.segments, tiles.segment_count)) {
    words += segment.words;
  }
  const int rows = strips[0].rows;
  const std::int64_t down = divide_up(rows, blocking_->tile_height());
  const std::int64_t chances =
      blocking_->scheme == Scheme::amx
          ? down * divide_up(tiles.columns, amx_block) * (words / amx_side) * amx_wishes
          : down * divide_up(tiles.columns, tiles.panel) * words / words_per_wish(tiles.panel);
  std::int64_t share = std::min(lines_left_ * rows / rows_left_, chances);
  rows_left_ -= rows;
  lines_left_ -= share;
  while (share > 0) {
    Wish& rest = for_stage_[granted_];
    const std::int64_t count = std::min(share, rest.count);
    for_strip_.push_back({rest.address, rest.step, count});
    share -= count;
    rest = {rest.address + count * rest.step, rest.step, rest.count - count};
    if (rest.count == 0) ++granted_;
  }

  // Asking faster than memory delivers would stall the kernel, so steps shrink to fill its time.
  const std::int64_t step = std::clamp<std::int64_t>(
      divide_up(lines_of(for_strip_) * cache_line, std::max<std::int64_t>(chances, 1)), 1,
      cache_line);
  const std::int64_t stretch = (std::int64_t{cache_line} << 16) / step;
  for (Wish& wish : for_strip_) {
    if (wish.step == cache_line) wish = {wish.address, step, wish.count * stretch >> 16};
  }
  for_strip_.push_back(last_wish);
  return for_strip_.data();
}

}  // namespace treadle::detail::cpu::gemm
