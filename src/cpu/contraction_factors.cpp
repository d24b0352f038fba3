#include "cpu/contraction_factors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace treadle::detail::cpu::gemm {
namespace {

/// Signed bytes of a are raised by this, since the instruction takes unsigned ones.
constexpr int raise = 128;

std::int32_t bias_of(const Product& product, const Blocking& blocking, std::int32_t zero_point) {
  if (blocking.word != Word::byte_quad) return 0;
  const bool is_raised = product.a.type == DType::s8;
  return static_cast<std::int32_t>(std::int64_t{zero_point} + (is_raised ? raise : 0));
}

std::uint32_t whole_at(const std::byte* base, std::int64_t offset, DType type) {
  if (type == DType::s32) return reinterpret_cast<const std::uint32_t*>(base)[offset];
  const auto bits = static_cast<std::uint32_t>(base[offset]);
  return type == DType::s8 ? (bits ^ raise) - raise : bits;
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

ZeroPoints zero_points_of(const Call& call, std::array<int, 2> slots) {
  const auto read = [&](int slot) { return slot < 0 ? 0 : *call.get<std::int32_t>(slot); };
  return {read(slots[0]), read(slots[1])};
}

bool fit_words(const Product& product, const Blocking& blocking, const Call& call,
               ZeroPoints zero_points, std::array<std::int64_t, 2> elements) {
  if (blocking.word == Word::byte_quad) {
    // Where a copy of a stands for terms that don't exist, it holds the bias, which must be a byte.
    const auto bias = static_cast<std::uint32_t>(bias_of(product, blocking, zero_points[0]));
    const bool pads_words = product.terms[0].size % product.packing.terms != 0;
    const bool pads_window = product.bounds.guards != 0 && !blocking.skips_padding;
    return bias < 2 * raise || !(pads_words || pads_window);
  }
  if (!is_integer(blocking.word)) return true;
  const auto is_short = [](std::int32_t x) { return x > -32000 && x < 32000; };
  const auto holds_shorts = [&](const Access& factor, std::int64_t count) {
    return factor.type != DType::s32 ||
           std::ranges::all_of(std::span(call.get<std::int32_t>(factor.slot), count), is_short);
  };
  return std::ranges::all_of(zero_points, is_short) && holds_shorts(product.a, elements[0]) &&
         holds_shorts(product.b, elements[1]);
}

Factors::Factors(const CpuDevice& device, const Product& product, const Blocking& blocking,
                 std::uintptr_t a, const std::byte* b, ZeroPoints zero_points)
    : device_(device),
      product_(product),
      blocking_(blocking),
      memory_(thread_instance<Memory>()),
      per_word_(terms_in(blocking.word)),
      term_bytes_(word_bytes / per_word_),
      a_size_(size_of(product.a.type)),
      b_size_(size_of(product.b.type)),
      a_(a),
      b_(b),
      convert_a_(device.contraction.convert(product.a.type, blocking.word)),
      convert_b_(device.contraction.convert(product.b.type, blocking.word)),
      zero_points_(zero_points),
      bias_(bias_of(product, blocking, zero_points[0])) {}

void Factors::add_segment(const Run& run, std::int64_t first, std::int64_t end,
                          const Tiles& tiles) {
  if (first == end) return;
  const Run part = part_of(run, product_.terms[0], first, end);
  const int shift = std::countr_zero<unsigned>(per_word_);
  const std::int64_t word = part.start >> shift;
  const Segment segment{
      blocking_.a == Source::in_place ? part.first.a * a_size_ : word * tiles.a_step,
      blocking_.b == Source::in_place ? part.first.b * b_size_ : word * tiles.b_step,
      (part.length + per_word_ - 1) >> shift};
  Segment* last = memory_.segments.empty() ? nullptr : &memory_.segments.back();
  if (last != nullptr && segment.a == last->a + last->words * tiles.a_step &&
      segment.b == last->b + last->words * tiles.b_step) {
    last->words += segment.words;
  } else {
    memory_.segments.push_back(segment);
  }
}

void Factors::list_segments(const Strip& strip, Tiles& tiles) {
  std::vector<Segment>& segments = memory_.segments;
  segments.clear();
  if (blocking_.a != Source::in_place && blocking_.b != Source::in_place &&
      !blocking_.skips_padding) {
    segments.push_back({0, 0, words_});
  } else {
    for (const Run& run : memory_.terms) {
      std::int64_t first = 0;
      std::int64_t end = run.length;
      if (blocking_.skips_padding) {
        clip(product_.bounds, product_.origin + strip.runs[0].first.position + run.first.position,
             product_.terms[0].position, first, end);
      }
      add_segment(run, first, end, tiles);
    }
  }
  tiles.segments = segments.data();
  tiles.segment_count = std::ssize(segments);
}

void Factors::list_pieces(const Strip& strip, const Row* rows, Tiles& tiles) {
  const bool is_in_place = blocking_.a == Source::in_place;
  std::vector<Row>& inside = memory_.inside;
  inside.clear();
  inside.reserve(memory_.terms.size() * strip.rows);  // The spans point into it.
  memory_.segments.clear();
  memory_.rows_of_segments.clear();
  for (const Run& terms : memory_.terms) {
    const std::size_t start = inside.size();
    for (const Row* row = rows; const Run& run : strip.runs) {
      std::int64_t first = 0;
      std::int64_t end = run.length;
      if (is_in_place) {
        clip(product_.bounds, product_.origin + run.first.position + terms.first.position,
             product_.rows[0].position, first, end);
      }
      inside.insert(inside.end(), row + first, row + end);
      row += run.length;
    }
    const std::int64_t piece = even_part(terms.length, blocking_.piece, cache_line / word_bytes);
    for (std::int64_t k = 0; k < terms.length && inside.size() > start; k += piece) {
      memory_.segments.push_back({((is_in_place ? terms.first.a : terms.start) + k) * word_bytes,
                                  (terms.first.b + k) * b_size_,
                                  std::min(piece, terms.length - k)});
      memory_.rows_of_segments.push_back(std::span(inside).subspan(start));
    }
  }
  tiles.segments = memory_.segments.data();
  tiles.segment_count = std::ssize(memory_.segments);
  tiles.rows_of_segments = memory_.rows_of_segments.data();
}

void Factors::copy_packed_b(const Tiles& tiles, std::byte* panels) {
  for (std::int64_t panel = 0; panel * tiles.panel < tiles.columns; ++panel) {
    for (const auto& [first, start, length] : memory_.terms) {
      convert_b_({b_ + (panel * product_.columns.b + first.b) * b_size_, 0, 1,
                  panels + panel * tiles.panel_step + start / per_word_ * tiles.b_step, 0, 1,
                  divide_up(length, per_word_) * per_word_ * tiles.panel, zero_points_[1]});
    }
  }
}

void Factors::copy_b_along(const Tiles& tiles, std::byte* panels) {
  const std::span<const Run> terms = memory_.terms;
  const std::int64_t stride = product_.columns.b;
  const std::int64_t step = product_.terms[0].b;
  const bool converts = product_.b.type != DType::f32;
  std::vector<std::int32_t>& places = memory_.places;
  places.resize(words_);
  // Either each run is contiguous, or the runs are taps that fill each other's gaps.
  const std::int64_t least =
      std::ranges::min(terms, {}, [](const Run& run) { return run.first.b; }).first.b;
  if (step == 1) {
    for (std::int32_t i = 0; i < words_; ++i) places[i] = i * tiles.panel;
  } else {
    for (const auto& [first, start, length] : terms) {
      for (std::int64_t i = 0; i < length; ++i) {
        places[first.b - least + i * step] = static_cast<std::int32_t>((start + i) * tiles.panel);
      }
    }
  }
  const std::int64_t pitch = odd_lines(words_);
  std::byte* lines = converts ? memory_.lines.take(tiles.panel * pitch * word_bytes) : nullptr;
  if (has_gaps_) std::memset(lines, 0, tiles.panel * pitch * word_bytes);
  for (std::int64_t column = 0; column < tiles.columns; column += tiles.panel) {
    const std::int64_t width = std::min<std::int64_t>(tiles.panel, tiles.columns - column);
    auto* panel = reinterpret_cast<float*>(panels + column / tiles.panel * tiles.panel_step);
    const auto turn = [&](const std::byte* from, std::int64_t pitch, std::int64_t start,
                          std::int64_t count) {
      device_.contraction.turn(
          {reinterpret_cast<const float*>(from), pitch, count, width, panel, &places[start]});
    };
    const std::byte* b = b_ + column * stride * b_size_;
    if (converts) {
      for (const auto& [first, start, length] : terms) {
        convert_b_({b + first.b * b_size_, stride, 1, lines + start * term_bytes_,
                    pitch * per_word_, width, length, zero_points_[1]});
      }
      turn(lines, pitch, 0, words_);
    } else if (step == 1) {
      for (const Run& run : terms) turn(b + run.first.b * b_size_, stride, run.start, run.length);
    } else {
      turn(b + least * b_size_, stride, 0, words_);
    }
  }
}

void Factors::copy_b_across(const Tiles& tiles, std::byte* panels) {
  const std::int64_t pitch = product_.terms[0].b;
  const std::int64_t stride = product_.columns.b;
  if (per_word_ == 1) {
    // A few lines at a time, so that each is read from end to end as the prefetcher expects.
    constexpr std::int64_t lines = 16;
    for (const auto& [first, start, length] : memory_.terms) {
      for (std::int64_t line = 0; line < length; line += lines) {
        std::byte* to = panels + (start + line) * tiles.b_step;
        for (std::int64_t column = 0; column < tiles.columns;
             column += tiles.panel, to += tiles.panel_step) {
          convert_b_({b_ + (first.b + line * pitch + column * stride) * b_size_, pitch, stride, to,
                      tiles.panel, std::min(lines, length - line),
                      std::min<std::int64_t>(tiles.panel, tiles.columns - column),
                      zero_points_[1]});
        }
      }
    }
    return;
  }
  const std::int64_t width = blocking_.columns + cache_line / term_bytes_;
  std::byte* terms = memory_.lines.take(words_ * word_bytes * width);
  if (has_gaps_ || tiles.columns % tiles.panel != 0)
    std::memset(terms, 0, words_ * word_bytes * width);
  for (const auto& [first, start, length] : memory_.terms) {
    convert_b_({b_ + first.b * b_size_, pitch, stride, terms + start * width * term_bytes_, width,
                length, tiles.columns, zero_points_[1]});
  }
  const auto interleave = device_.contraction.interleave(blocking_.word);
  for (std::int64_t column = 0; column < tiles.columns; column += tiles.panel) {
    interleave(terms + column * term_bytes_, width,
               panels + column / tiles.panel * tiles.panel_step, tiles.panel, words_, tiles.panel);
  }
}

void Factors::find_excess(Tiles& tiles) {
  // One row of ones gives the sums of b's columns.
  const std::int64_t bytes = round_up(tiles.columns, granule) * word_bytes;
  std::byte* ones = memory_.blank.take(bytes);
  std::memset(ones, 1, bytes);
  memory_.blank_segments = memory_.segments;
  for (Segment& segment : memory_.blank_segments) segment.a = 0;
  const Row rows[1 + tallest_tile] = {{reinterpret_cast<std::uintptr_t>(ones), 0, 0}};
  auto* excess = reinterpret_cast<std::uint32_t*>(memory_.excess.take(bytes));
  Tiles blank{};
  blank.rows = rows;
  blank.row_count = 1;
  blank.segments = memory_.blank_segments.data();
  blank.segment_count = tiles.segment_count;
  blank.b = tiles.b;
  blank.b_step = tiles.b_step;
  blank.panel = tiles.panel;
  blank.panel_step = tiles.panel_step;
  blank.columns = tiles.columns;
  blank.out = reinterpret_cast<float*>(excess);
  device_.contraction.panels(blocking_.word)(blank);
  for (std::int64_t i = 0; i < tiles.columns; ++i) excess[i] *= bias_;
  tiles.excess = blank.out;
}

void Factors::copy_b(Tiles& tiles) {
  // One more line keeps the panels' starts out of each other's cache sets.
  tiles.panel_step = (words_ + 1) * tiles.b_step;
  const std::int64_t bytes = divide_up(tiles.columns, tiles.panel) * tiles.panel_step;
  std::byte* panels = memory_.b.take(bytes);
  tiles.b = panels;
  // What lies beyond the last column is never used, but a subnormal there would be slow.
  if (tiles.columns % device_.contraction.lanes != 0) {
    std::memset(panels + bytes - tiles.panel_step, 0, tiles.panel_step);
  }
  if (product_.is_bias_gradient()) {
    std::fill_n(reinterpret_cast<float*>(panels), words_ * tiles.panel, 1.0F);
  } else if (product_.packing.columns > 0) {
    copy_packed_b(tiles, panels);
  } else if (words_ > 0) {
    blocking_.b == Source::along_terms ? copy_b_along(tiles, panels) : copy_b_across(tiles, panels);
  }
  if (blocking_.in_quads) {
    device_.contraction.make_quads(reinterpret_cast<float*>(panels), words_, tiles.columns);
  }
}

std::span<const Run> Factors::start_chunk(std::int64_t chunk, Tiles& tiles) {
  std::vector<Run>& terms = memory_.terms;
  list_terms(product_, blocking_, chunk, terms);
  words_ = terms.empty() ? 0 : divide_up(terms.back().start + terms.back().length, per_word_);
  has_gaps_ = !terms.empty() && words_ * per_word_ != std::ssize(terms) * terms[0].length;

  // With one channel, a segment goes along the taps.
  const Extent& step = product_.terms[product_.terms[0].size == 1 ? 1 : 0];
  tiles.a_step = blocking_.scheme == Scheme::amx                     ? word_bytes
                 : blocking_.a == Source::across_terms               ? strip_rows * word_bytes
                 : blocking_.a == Source::in_place && per_word_ == 1 ? step.a * a_size_
                                                                     : word_bytes;
  tiles.panel = blocking_.panel;
  tiles.b = b_;
  tiles.b_step = tiles.panel * word_bytes;
  tiles.panel_step = product_.columns.b * b_size_;
  if (blocking_.b != Source::in_place) {
    copy_b(tiles);
  } else if (product_.packing.columns == 0 && blocking_.scheme != Scheme::dots) {
    tiles.b_step = step.b * b_size_;
    tiles.panel_step = tiles.panel * word_bytes;
  }
  return terms;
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
  clip(product_.bounds, position, step, first, end);
  if (first == end) return;

  const std::int64_t first_row = rows.start + (clips_rows ? first : 0);
  const std::int64_t first_term = terms.start + (clips_rows ? 0 : first);
  const std::int64_t row_count = clips_rows ? end - first : rows.length;
  const std::int64_t term_count = clips_rows ? terms.length : end - first;
  const std::int64_t offset = rows.first.a + terms.first.a + first * (clips_rows ? row.a : term.a);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the first row and term may lie outside the tensor.
  const auto* from = reinterpret_cast<const std::byte*>(a_ + offset * a_size_);
  const auto zero_point = static_cast<std::int32_t>(std::int64_t{zero_points_[0]} - bias_);
  if (blocking_.a == Source::along_terms) {
    convert_a_({from, row.a, term.a, strip_ + (first_row * strip_pitch_ + first_term) * term_bytes_,
                strip_pitch_, row_count, term_count, zero_point});
  } else {
    convert_a_({from, term.a, row.a, strip_ + (first_term * strip_pitch_ + first_row) * term_bytes_,
                strip_pitch_, term_count, row_count, zero_point});
  }
}

void Factors::copy_taps(const Run& pixels, std::span<const Run> taps, bool taps_are_rows) const {
  const Extent& step = (taps_are_rows ? product_.terms : product_.rows)[0];
  const auto copy = [&](std::int64_t first, std::int64_t end, const Run& patch) {
    if (first == end) return;
    const Run part = part_of(pixels, step, first, end);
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

/// Makes each row's words contiguous, as AMX needs them.
std::byte* Factors::turn_strip(const std::byte* words, int rows) {
  const std::int64_t pitch = odd_lines(words_);
  std::int32_t places[strip_rows];
  for (int r = 0; r < rows; ++r) places[r] = static_cast<std::int32_t>(r * pitch);
  std::byte* turned = memory_.turned.take(rows * pitch * word_bytes);
  device_.contraction.turn({reinterpret_cast<const float*>(words), strip_rows, rows, words_,
                            reinterpret_cast<float*>(turned), places});
  return turned;
}

void Factors::copy_strip(const Strip& strip, Row* rows) {
  std::vector<Run>& runs = memory_.rows;
  runs.clear();
  for (std::int64_t start = 0; const Run& run : strip.runs) {
    runs.push_back({run.first, std::exchange(start, start + run.length), run.length});
  }
  const bool along = blocking_.a == Source::along_terms;
  strip_pitch_ = along ? odd_lines(words_) * per_word_ : strip_rows;
  const std::int64_t bytes = (along ? strip.rows : words_ * per_word_) * strip_pitch_ * term_bytes_;
  strip_ = memory_.a.take(bytes);
  if (has_gaps_ || (product_.bounds.guards != 0 && !blocking_.skips_padding)) {
    std::memset(strip_, bias_, bytes);
  }
  const bool rows_are_patches = product_.terms[0].position != 0;
  std::span<const Run> patches = rows_are_patches ? runs : memory_.terms;
  while (!patches.empty()) {
    const std::size_t taps =
        joined_taps(patches, rows_are_patches ? product_.rows : product_.terms);
    for (const Run& pixels : rows_are_patches ? memory_.terms : runs) {
      copy_taps(pixels, patches.first(taps), rows_are_patches);
    }
    patches = patches.subspan(taps);
  }

  std::byte* words = strip_;
  if (!along && per_word_ > 1) {
    words = memory_.lines.take(bytes);
    device_.contraction.interleave(blocking_.word)(strip_, strip_rows, words, strip_rows, words_,
                                                   round_up(strip.rows, device_.contraction.lanes));
  }
  const bool turns = !along && blocking_.scheme == Scheme::amx;
  if (turns) words = turn_strip(words, strip.rows);
  const std::int64_t pitch = (along || turns ? odd_lines(words_) : 1) * word_bytes;
  for (int r = 0; r < strip.rows; ++r)
    rows[r].a = reinterpret_cast<std::uintptr_t>(words + r * pitch);
}

void Factors::start_strip(const Strip& strip, Row* rows, Tiles& tiles) {
  if (blocking_.a != Source::in_place) copy_strip(strip, rows);
  if (blocking_.scheme == Scheme::dots) {
    list_pieces(strip, rows, tiles);
  } else if (strip.is_new_kind) {
    list_segments(strip, tiles);
    if (bias_ != 0) find_excess(tiles);
  }
}

void Factors::add_wide(const Extent& row, std::int64_t columns, float* sums) const {
  const auto [panel, per_word] = product_.packing;
  const Extent& inner = product_.terms[0];
  for (const Run& run : memory_.terms) {
    for (std::int64_t i = 0; i < run.length; ++i) {
      const Extent term = part_of(run, inner, i, i).first;
      if (!product_.bounds.contains(product_.origin + row.position + term.position)) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the first row and term may lie outside a.
      const auto* a = reinterpret_cast<const std::byte*>(a_ + (row.a + term.a) * a_size_);
      const std::int64_t line = panel == 0 ? term.b : term.b - i % per_word * (panel - 1);
      for (std::int64_t column = 0; column < columns; ++column) {
        const std::int64_t at =
            panel == 0 ? column * product_.columns.b
                       : column / panel * product_.columns.b + column % panel * per_word;
        const std::uint32_t x =
            whole_at(a, column * product_.columns.a, product_.a.type) - zero_points_[0];
        const std::uint32_t y = whole_at(b_, line + at, product_.b.type) - zero_points_[1];
        sums[column] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(sums[column]) + x * y);
      }
    }
  }
}

}  // namespace treadle::detail::cpu::gemm
