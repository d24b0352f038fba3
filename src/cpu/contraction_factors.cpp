#include "cpu/contraction_factors.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/evaluator.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

constexpr int raise = 128;
/// Of a strip that is copied across the terms: its rows, and what the last tile reads past them.
constexpr int across_pitch = 64;
static_assert(across_pitch >= most_strip_rows + interleave_count);

/// Narrows the steps `first` to `end` - 1 from `position` to those inside the tensor.
void clip(Bounds bounds, Position position, Position step, std::int64_t& first, std::int64_t& end) {
  while (first < end && !bounds.contains(position + first * step)) ++first;
  while (first < end && !bounds.contains(position + (end - 1) * step)) --end;
}

/// How many of the first runs of channels are a line of taps that is contiguous, in a and in a
/// copy.
std::size_t joined_taps(std::span<const Run> runs, const Extents& axes) {
  std::size_t taps = 1;
  for (; taps < runs.size() && axes[0].a == 1; ++taps) {
    const Run& last = runs[taps - 1];
    const Run& next = runs[taps];
    if (next.first.a != last.first.a + last.length || next.start != last.start + last.length ||
        next.first.position != last.first.position + axes[1].position) {
      break;
    }
  }
  return taps;
}

template <class T>
T& thread_instance() {
  thread_local T instance;
  return instance;
}

}  // namespace

std::byte* ThreadBuffer::take(std::int64_t bytes) {
  const auto needed = static_cast<std::size_t>(bytes) + cache_line + granule * sizeof(float);
  if (bytes_.size() < needed) bytes_ = std::vector<std::byte>(needed);
  return align_to_line(bytes_.data());
}

Factors::Factors(const CpuDevice& device, const Product& product, const Blocking& blocking,
                 const Call& call, const Extent& batch, std::array<std::int32_t, 2> zero_points)
    : device_(device),
      product_(product),
      blocking_(blocking),
      memory_(thread_instance<Memory>()),
      per_word_(terms_in(blocking.word)),
      term_bytes_(word_bytes / per_word_),
      a_size_(size_of(product.a.type)),
      b_size_(size_of(product.b.type)),
      a_(reinterpret_cast<std::uintptr_t>(call.slots[product.a.slot]) +
         (product.a.offset + batch.a) * a_size_),
      b_(product.is_bias_gradient() ? nullptr : call.locate(product.b) + batch.b * b_size_),
      convert_a_(device.contraction.convert(product.a.type, blocking.word)),
      convert_b_(device.contraction.convert(product.b.type, blocking.word)),
      raised_(blocking.word == Word::byte_quad && product.a.type == DType::s8),
      a_zero_point_(raised_ ? -raise : zero_points[0]),
      b_zero_point_(zero_points[1]) {
  for (const Extent& axis : product.terms) last_term_ += (axis.size - 1) * axis.position;
  if (product.bounds.guards == 0 && !raised_) return;
  const std::int64_t bytes =
      (blocking.scheme == Scheme::lanewise ? blocking.columns
                                           : (blocking.inner + per_word_) * blocking.outer) *
      word_bytes;
  blank_ = memory_.blank.take(bytes);
  std::memset(blank_, raised_ ? raise : 0, bytes);
}

void Factors::list_runs(std::int64_t chunk) {
  memory_.runs.clear();
  words_ = 0;
  const std::int64_t terms = count(product_.terms);
  if (terms == 0) return;
  const std::int64_t inner = product_.terms[0].size;
  const std::int64_t across = divide_up(inner, blocking_.inner);
  const std::int64_t first = chunk % across * blocking_.inner;
  const std::int64_t length = std::min(blocking_.inner, inner - first);
  // Packed weights start each run at a whole word.
  const std::int64_t room =
      product_.packing.columns > 0 ? divide_up(length, per_word_) * per_word_ : length;
  const std::int64_t from = chunk / across * blocking_.outer;
  const std::int64_t runs = std::min(blocking_.outer, terms / inner - from);
  for (std::int64_t i = 0; i < runs; ++i) {
    memory_.runs.push_back({offsets(product_.terms, (from + i) * inner + first), i * room, length});
  }
  words_ = divide_up(runs * room, per_word_);
  has_gaps_ = words_ * per_word_ != runs * length;
}

void Factors::add_segment(const Segment& segment, Position position, const Tile& tile) {
  if (!memory_.segments.empty() && blocking_.scheme != Scheme::lanewise) {
    Segment& last = memory_.segments.back();
    Reach& reach = memory_.reaches.back();
    const bool may_join = blocking_.a != Source::in_place ||
                          position == reach.position + reach.taps * product_.terms[1].position;
    if (may_join && segment.a == last.a + last.words * tile.a_step &&
        segment.b == last.b + last.words * tile.b_step) {
      last.words += segment.words;
      ++reach.taps;
      return;
    }
  }
  memory_.segments.push_back(segment);
  memory_.reaches.push_back({position, 1});
}

void Factors::list_segments(const Tile& tile) {
  memory_.segments.clear();
  memory_.reaches.clear();
  const bool a_in_place = blocking_.a == Source::in_place;
  const bool b_in_place = blocking_.b == Source::in_place;
  if (!a_in_place && !b_in_place) return add_segment({0, 0, words_}, 0, tile);
  const Extent& inner = product_.terms[0];
  for (const auto& [first, start, length] : memory_.runs) {
    const std::int64_t word = start / per_word_;
    const Segment whole{a_in_place ? first.a * a_size_ : word * tile.a_step,
                        b_in_place ? first.b * b_size_ : word * tile.b_step,
                        divide_up(length, per_word_)};
    if (blocking_.scheme != Scheme::lanewise) {
      add_segment(whole, first.position, tile);
      continue;
    }
    for (std::int64_t i = 0; i < length; ++i) {
      add_segment({whole.a + i * inner.a * a_size_, whole.b + i * tile.b_step, 1},
                  first.position + i * inner.position, tile);
    }
  }
}

void Factors::copy_packed_b(const std::byte* b, const Tile& tile, std::byte* panels) {
  for (std::int64_t panel = 0; panel * tile.panel < tile.columns; ++panel) {
    for (const auto& [first, start, length] : memory_.runs) {
      convert_b_({b + (panel * product_.columns.b + first.b) * b_size_, 0, 1,
                  panels + panel * tile.panel_step + start / per_word_ * tile.b_step, 0, 1,
                  divide_up(length, per_word_) * per_word_ * tile.panel, b_zero_point_});
    }
  }
}

void Factors::copy_b_along(const std::byte* b, const Tile& tile, std::byte* panels) {
  const std::int64_t stride = product_.columns.b;
  const auto transpose =
      device_.map.narrow.transpose(per_word_ == 1 ? product_.b.type : DType::f32);
  std::byte* lines = per_word_ > 1 ? memory_.terms.take(tile.panel * words_ * word_bytes) : nullptr;
  if (has_gaps_) std::memset(lines, 0, tile.panel * words_ * word_bytes);
  for (std::int64_t column = 0; column < tile.columns; column += tile.panel) {
    const std::int64_t width = std::min<std::int64_t>(tile.panel, tile.columns - column);
    auto* panel = reinterpret_cast<float*>(panels + column / tile.panel * tile.panel_step);
    for (const auto& [first, start, length] : memory_.runs) {
      const std::byte* from = b + (column * stride + first.b) * b_size_;
      if (per_word_ == 1) {
        transpose(from, stride, panel + start * tile.panel, tile.panel, length, width);
      } else {
        convert_b_({from, stride, 1, lines + start * term_bytes_, words_ * per_word_, width, length,
                    b_zero_point_});
      }
    }
    if (per_word_ > 1) transpose(lines, words_, panel, tile.panel, words_, width);
  }
}

void Factors::copy_b_across(const std::byte* b, const Tile& tile, std::byte* panels) {
  const std::int64_t pitch = product_.terms[0].b;
  const std::int64_t stride = product_.columns.b;
  if (per_word_ == 1) {
    // A few lines at a time, so that each is read from end to end as the prefetcher expects.
    constexpr std::int64_t lines = 16;
    for (const auto& [first, start, length] : memory_.runs) {
      for (std::int64_t line = 0; line < length; line += lines) {
        std::byte* to = panels + (start + line) * tile.b_step;
        for (std::int64_t column = 0; column < tile.columns;
             column += tile.panel, to += tile.panel_step) {
          convert_b_({b + (first.b + line * pitch + column * stride) * b_size_, pitch, stride, to,
                      tile.panel, std::min(lines, length - line),
                      std::min<std::int64_t>(tile.panel, tile.columns - column)});
        }
      }
    }
    return;
  }
  const std::int64_t width = blocking_.columns + cache_line / term_bytes_;
  std::byte* terms = memory_.terms.take(words_ * word_bytes * width);
  if (has_gaps_ || tile.columns % tile.panel != 0)
    std::memset(terms, 0, words_ * word_bytes * width);
  for (const auto& [first, start, length] : memory_.runs) {
    convert_b_({b + first.b * b_size_, pitch, stride, terms + start * width * term_bytes_, width,
                length, tile.columns, b_zero_point_});
  }
  const auto interleave = device_.contraction.interleave(blocking_.word);
  for (std::int64_t column = 0; column < tile.columns; column += tile.panel) {
    interleave(terms + column * term_bytes_, width, panels + column / tile.panel * tile.panel_step,
               tile.panel, words_, tile.panel);
  }
}

void Factors::find_excess(Tile& tile) {
  std::array<std::uintptr_t, tile_rows> rows{};
  rows.fill(reinterpret_cast<std::uintptr_t>(blank_));
  Tile blank_tile = tile;
  blank_tile.rows = rows.data();
  blank_tile.rows_per_segment = false;
  blank_tile.segments = memory_.segments.data();
  blank_tile.segment_count = std::ssize(memory_.segments);
  blank_tile.row_count = 1;
  std::fill_n(blank_tile.out, tile_rows,
              reinterpret_cast<float*>(memory_.excess.take(blocking_.columns * word_bytes)));
  device_.contraction.panels(blocking_.word)(blank_tile);
  tile.excess = blank_tile.out[0];
}

void Factors::plan_prefetch(Tile& tile) {
  tile.next = reinterpret_cast<std::uintptr_t>(memory_.table.data());
  if (blocking_.a != Source::in_place || words_ == 0) return;
  // Of what the next tile reads, only the last taps' elements are new.
  const std::int64_t pitch = product_.rows[0].a * a_size_;
  const Run& last = memory_.runs.back();
  next_offset_ = last.first.a * a_size_ + tile_rows * pitch;
  const std::int64_t panels = divide_up(tile.columns, tile.panel);
  if (blocking_.scheme == Scheme::lanewise) {
    tile.next_step = pitch;
  } else if (pitch <= 2 * last.length * a_size_) {
    // The rows adjoin, and all panels walk through them together.
    tile.next_step =
        std::min<std::int64_t>(divide_up(tile_rows * pitch, panels * words_), cache_line);
    tile.next_panel_step = tile.next_step * words_;
  } else {
    tile.next_step = divide_up(last.length * a_size_, words_);
    tile.next_panel_step = pitch;
  }
}

void Factors::start_chunk(std::int64_t chunk, std::int64_t column, Tile& tile) {
  list_runs(chunk);
  const bool is_packed = product_.packing.columns > 0;
  const std::byte* b =
      b_ + (is_packed ? column / blocking_.panel : column) * product_.columns.b * b_size_;
  tile.a_step = word_bytes * (blocking_.a == Source::across_terms ? interleave_count : 1);
  tile.panel =
      static_cast<int>(blocking_.scheme == Scheme::lanewise ? blocking_.columns : blocking_.panel);
  tile.b_step = blocking_.scheme == Scheme::dots ? b_size_ : tile.panel * word_bytes;
  if (blocking_.b == Source::in_place) {
    const bool is_plain = !is_packed && blocking_.scheme == Scheme::panels;
    tile.b = b;
    tile.panel_step = (is_plain ? tile.panel : product_.columns.b) * b_size_;
    if (is_plain) tile.b_step = product_.terms[0].b * b_size_;
  } else {
    // One more line keeps the panels' starts out of each other's cache sets.
    tile.panel_step = (words_ + 1) * tile.b_step;
    const std::int64_t bytes = divide_up(tile.columns, tile.panel) * tile.panel_step;
    std::byte* panels = memory_.b.take(bytes);
    tile.b = panels;
    // What lies beyond the last column is never used, but a subnormal there would be slow.
    if (tile.columns % device_.contraction.lanes != 0) {
      std::memset(panels + bytes - tile.panel_step, 0, tile.panel_step);
    }
    if (product_.is_bias_gradient()) {
      std::fill_n(reinterpret_cast<float*>(panels), words_ * tile.panel, 1.0F);
    } else if (is_packed) {
      copy_packed_b(b, tile, panels);
    } else if (words_ > 0) {
      blocking_.b == Source::along_terms ? copy_b_along(b, tile, panels)
                                         : copy_b_across(b, tile, panels);
    }
  }
  list_segments(tile);
  memory_.table.resize(tile_rows * (memory_.segments.size() + 1));
  memory_.kept.resize(memory_.segments.size());
  if (blocking_.a == Source::in_place) strip_ = memory_.a.take(tile_rows * words_ * word_bytes);
  plan_prefetch(tile);
  if (raised_) find_excess(tile);
}

void Factors::copy_a(const Run& rows, const Run& terms) const {
  const Extent& row = product_.rows[0];
  const Extent& term = product_.terms[0];
  // One of the two runs may enter and leave the tensor, once.
  const Position position = product_.origin + rows.first.position + terms.first.position;
  const Position step = row.position + term.position;
  const bool clips_rows = row.position != 0;
  std::int64_t first = 0;
  std::int64_t end = clips_rows ? rows.length : terms.length;
  if (step == 0 && !product_.bounds.contains(position)) return;
  clip(product_.bounds, position, step, first, end);
  if (first == end) return;

  const std::int64_t first_row = rows.start + (clips_rows ? first : 0);
  const std::int64_t first_term = terms.start + (clips_rows ? 0 : first);
  const std::int64_t row_count = clips_rows ? end - first : rows.length;
  const std::int64_t term_count = clips_rows ? terms.length : end - first;
  const std::int64_t offset = rows.first.a + terms.first.a + first * (clips_rows ? row.a : term.a);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the first row and term may lie outside the tensor.
  const auto* from = reinterpret_cast<const std::byte*>(a_ + offset * a_size_);
  if (blocking_.a == Source::along_terms) {
    convert_a_({from, row.a, term.a, strip_ + (first_row * strip_pitch_ + first_term) * term_bytes_,
                strip_pitch_, row_count, term_count, a_zero_point_});
  } else {
    convert_a_({from, term.a, row.a, strip_ + (first_term * strip_pitch_ + first_row) * term_bytes_,
                strip_pitch_, term_count, row_count, a_zero_point_});
  }
}

void Factors::copy_taps(const Run& pixels, std::span<const Run> taps, bool taps_are_rows) const {
  const Extent& step = (taps_are_rows ? product_.terms : product_.rows)[0];
  const auto copy = [&](std::int64_t first, std::int64_t end, const Run& patch) {
    if (first == end) return;
    const Run part{{.a = pixels.first.a + first * step.a,
                    .position = pixels.first.position + first * step.position},
                   pixels.start + first,
                   end - first};
    taps_are_rows ? copy_a(patch, part) : copy_a(part, patch);
  };
  if (taps.size() == 1) return copy(0, pixels.length, taps[0]);
  // Pixels whose taps all lie inside take them as one run.
  std::int64_t first = 0;
  std::int64_t end = pixels.length;
  for (const Run* tap : {&taps.front(), &taps.back()}) {
    clip(product_.bounds, product_.origin + pixels.first.position + tap->first.position,
         step.position, first, end);
  }
  copy(first, end,
       {taps[0].first, taps[0].start, taps.back().start + taps.back().length - taps[0].start});
  for (const Run& tap : taps) {
    copy(0, first, tap);
    copy(end, pixels.length, tap);
  }
}

void Factors::start_strip(std::span<const Run> rows) {
  if (blocking_.a == Source::in_place) return;
  const bool along = blocking_.a == Source::along_terms;
  constexpr int line_words = cache_line / word_bytes;
  strip_pitch_ =
      along ? (divide_up(words_, line_words) | 1) * line_words * per_word_ : across_pitch;
  const std::int64_t lines = along ? rows.back().start + rows.back().length : words_ * per_word_;
  const std::int64_t bytes = lines * strip_pitch_ * term_bytes_;
  strip_ = memory_.a.take(bytes);
  if (has_gaps_ || product_.bounds.guards != 0) std::memset(strip_, raised_ ? raise : 0, bytes);
  const bool rows_are_patches = product_.terms[0].position != 0;
  std::span<const Run> patches = rows_are_patches ? rows : memory_.runs;
  while (!patches.empty()) {
    const std::size_t taps =
        joined_taps(patches, rows_are_patches ? product_.rows : product_.terms);
    for (const Run& pixels : rows_are_patches ? memory_.runs : rows) {
      copy_taps(pixels, patches.first(taps), rows_are_patches);
    }
    patches = patches.subspan(taps);
  }
}

const std::byte* Factors::join_taps(std::uintptr_t address, Position position, std::size_t segment,
                                    std::byte*& spare) const {
  const std::int64_t taps = memory_.reaches[segment].taps;
  const std::int64_t bytes = memory_.segments[segment].words * word_bytes / taps;
  std::int64_t first = 0;
  std::int64_t end = taps;
  clip(product_.bounds, position, product_.terms[1].position, first, end);
  if (first == end) return blank_;
  std::byte* copy = std::exchange(spare, spare + taps * bytes);
  std::memset(copy, 0, taps * bytes);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* from = reinterpret_cast<const std::byte*>(address + first * bytes);
  std::memcpy(copy + first * bytes, from, (end - first) * bytes);
  return copy;
}

void Factors::start_edge_tile(const Position* positions, Tile& tile) {
  std::uintptr_t* table = memory_.table.data();
  std::array<std::uintptr_t, tile_rows> rows{};
  std::copy_n(table, tile_rows, rows.begin());
  const Bounds bounds = product_.bounds;
  const auto blank = reinterpret_cast<std::uintptr_t>(blank_);
  std::byte* spare = strip_;
  std::int64_t kept = 0;
  for (std::size_t i = 0; i < memory_.segments.size(); ++i) {
    const Segment segment = memory_.segments[i];
    const auto [first, taps] = memory_.reaches[i];
    const Position last = first + (taps - 1) * product_.terms[1].position;
    bool is_needed = false;
    for (int r = 0; r < tile_rows; ++r) {
      std::uintptr_t address = rows[r] + segment.a;
      if (!bounds.contains(positions[r] + first) || !bounds.contains(positions[r] + last)) {
        address = taps == 1 ? blank
                            : reinterpret_cast<std::uintptr_t>(
                                  join_taps(address, positions[r] + first, i, spare));
      }
      is_needed |= address != blank;
      table[kept * tile_rows + r] = address - segment.a;
    }
    if (is_needed) memory_.kept[kept++] = segment;
  }
  tile.rows_per_segment = true;
  tile.segments = memory_.kept.data();
  tile.segment_count = kept;
}

void Factors::start_tile(std::span<const Extent> rows, int first, Tile& tile) {
  std::uintptr_t* table = memory_.table.data();
  tile.rows = table;
  tile.row_count = static_cast<int>(rows.size());
  tile.rows_per_segment = false;
  tile.segments = memory_.segments.data();
  tile.segment_count = std::ssize(memory_.segments);
  if (blocking_.a != Source::in_place) {
    const std::byte* start = strip_ + first * strip_pitch_ * term_bytes_;
    std::int64_t pitch = strip_pitch_ * term_bytes_;
    if (blocking_.a == Source::across_terms) {
      std::byte* words = memory_.words.take(words_ * tile.a_step);
      device_.contraction.interleave(blocking_.word)(strip_ + first * term_bytes_, strip_pitch_,
                                                     words, interleave_count, words_,
                                                     interleave_count);
      start = words;
      pitch = word_bytes;
    }
    for (int r = 0; r < tile_rows; ++r) {
      table[r] = reinterpret_cast<std::uintptr_t>(start + std::min(r, tile.row_count - 1) * pitch);
    }
    return;
  }

  Position positions[tile_rows];
  bool is_inside = true;
  for (int r = 0; r < tile_rows; ++r) {
    const Extent& row = rows[std::min(r, tile.row_count - 1)];
    table[r] = a_ + row.a * a_size_;
    positions[r] = product_.origin + row.position;
    is_inside &= product_.bounds.contains(positions[r]) &&
                 product_.bounds.contains(positions[r] + last_term_);
  }
  tile.next = table[0] + next_offset_;
  if (!is_inside) start_edge_tile(positions, tile);
}

}  // namespace treadle::detail::cpu::gemm
