#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/narrow_window_kernels.cpp"
#include "cpu/narrow_window_kernels.hpp"

#include <hwy/foreach_target.h>

#include "cpu/window_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

/// One more tap of a sum, or of a maximum in which NaN wins.
template <Fold F, class V>
TREADLE_MATH V folded(V value, V x, float weight) {
  if constexpr (F == Fold::sum) {
    return hn::MulAdd(x, hn::Set(hn::DFromV<V>(), weight), value);
  } else {
    return hn::IfThenElse(hn::Or(hn::Gt(x, value), hn::IsNaN(x)), x, value);
  }
}

/// out = the fold of `size` elements at each tap
template <Fold F>
TREADLE_MATH void fold_down(const FoldJob& job, std::span<const Tap> taps, int size, float* out) {
  const auto fold = [&](auto vectors, std::int64_t at, auto read) TREADLE_LAMBDA {
    constexpr int count = decltype(vectors)::value;
    Real all[count];
    unrolled<count>([&](int u) TREADLE_LAMBDA { all[u] = job.initial; });
    for (const Tap tap : taps) {
      unrolled<count>([&](int u) TREADLE_LAMBDA {
        all[u] = folded<F>(all[u].v, read(job.in + tap.offset + at + u * lanes).v, tap.value);
      });
    }
    unrolled<count>([&](int u) TREADLE_LAMBDA { all[u].store(out + at + u * lanes); });
  };
  std::int64_t at = 0;
  for (; at + 8 * lanes <= size; at += 8 * lanes) fold(Constant<8>{}, at, WholeVector{});
  for (; at < size; at += lanes) fold(Constant<1>{}, at, PartVector{size - at});
}

/// A row of a mean whose few taps are all evenly spaced needs no table, and only one pass.
template <int Count>
HWY_NOINLINE void average_even_row(const FoldJob& job, std::span<const Tap> down,
                                   const PixelTable& columns, float* out) {
  const hn::Full128<float> tag;
  const float* in[Count];
  for (int k = 0; k < Count; ++k) {
    in[k] = job.in + down[k / columns.count].offset + columns.taps[k % columns.count].offset;
  }
  const std::int64_t channels = columns.channels;
  const std::int64_t step = columns.even_step;
  const auto initial = hn::Set(tag, job.initial);
  const auto mean = [&](std::int64_t at, auto load) TREADLE_LAMBDA {
    auto sum = initial;
    HWY_UNROLL(4)
    for (const float* tap : in) sum = hn::Add(sum, load(tap + at));
    return hn::Mul(sum, hn::Set(tag, 1.0F / Count));
  };
  const std::int64_t last = (columns.size - 1) * step;
  HWY_UNROLL(4)
  for (std::int64_t at = 0; at < last; at += step, out += channels) {
    hn::StoreU(mean(at, [&](const float* from) TREADLE_LAMBDA { return hn::LoadU(tag, from); }),
               tag, out);
  }
  const auto part = [&](const float* from)
                        TREADLE_LAMBDA { return hn::LoadN(tag, from, channels); };
  hn::StoreN(mean(last, part), tag, out, channels);
}

/// A mean's taps have no weights.
enum class Mean : std::uint8_t { none, by_product, by_division };

constexpr std::int64_t pixels_in_step = 16;  // Of the lookahead.

/// Folds the columns of one row, whose elements have started from the initial value.
template <Fold F, int Count, Mean M>
TREADLE_MATH void fold_across(const PixelTable& columns, const TapLine& row, const float* in,
                              float* out, Lookahead& lookahead) {
  const hn::Full128<float> tag;
  const std::int64_t last = columns.size - 1;
  const std::int64_t channels = columns.channels;
  const auto pixel = [&](std::int64_t w) TREADLE_LAMBDA {
    const Tap& first = columns.taps[w * Count];
    auto value = hn::LoadU(tag, in + first.offset);
    if (F == Fold::sum && M == Mean::none) value = hn::Mul(value, hn::Set(tag, first.value));
    HWY_UNROLL(4)
    for (int k = 1; k < Count; ++k) {
      const Tap& tap = columns.taps[w * Count + k];
      value = folded<F>(value, hn::LoadU(tag, in + tap.offset), M == Mean::none ? tap.value : 1);
    }
    if constexpr (M == Mean::none) return value;
    if constexpr (M == Mean::by_product) {
      return hn::Mul(hn::Mul(value, hn::Set(tag, columns.reciprocals[w])),
                     hn::Set(tag, row.reciprocal));
    }
    return hn::Div(value,
                   hn::Mul(hn::Set(tag, columns.denominators[w]), hn::Set(tag, row.denominator)));
  };
  // Each pixel overwrites the spare lanes of the one before.
  std::int64_t w = 0;
  for (; w + pixels_in_step <= last; w += pixels_in_step) {
    lookahead.step();
    HWY_UNROLL(16)
    for (int i = 0; i < pixels_in_step; ++i, out += channels) hn::StoreU(pixel(w + i), tag, out);
  }
  lookahead.step();
  for (; w < last; ++w, out += channels) hn::StoreU(pixel(w), tag, out);
  hn::StoreN(pixel(last), tag, out, channels);
}

/// Prepares for `fold_across` on so many rows, each of which is put in `between`.
void start_pixel_rows(const FoldJob& job, const PixelTable& columns, int rows, float* between) {
  std::fill(between + PixelTable::absent, between, job.initial);
  job.lookahead->spread_over(rows * static_cast<int>((columns.size - 1) / pixels_in_step + 1));
}

template <Fold F, int Count, Mean M>
HWY_NOINLINE void fold_pixel_rows(const FoldJob& shared, const PixelTable& columns, int row_inputs,
                                  std::int64_t out_pitch, float* between) {
  const FoldJob job = shared;  // A copy, which a store can't change.
  start_pixel_rows(shared, columns, job.rows->size, between);
  for (int r = 0; r < job.rows->size; ++r) {
    const TapLine row = job.rows->lines[r];
    float* out = job.out + r * out_pitch;
    if (const int taps = row.count * Count; M == Mean::by_product && columns.even_step > 0 &&
                                            taps <= PixelTable::most_taps &&
                                            row.denominator == static_cast<float>(row.count)) {
      with_count<PixelTable::most_taps>(taps, [&](auto count) TREADLE_LAMBDA {
        average_even_row<decltype(count)::value>(shared, job.rows->taps_of(row), columns, out);
      });
      continue;
    }
    fold_down<F>(job, job.rows->taps_of(row), row_inputs, between);
    fold_across<F, Count, M>(columns, row, between, out, *job.lookahead);
  }
}

template <int Count>
HWY_NOINLINE void sum_pixels_first_by(const FoldJob& shared, const PixelTable& columns,
                                      int row_inputs, std::int64_t out_pitch, float* between) {
  const FoldJob job = shared;
  start_pixel_rows(shared, columns, job.rows->size / 2 + 1, between);
  const int size = columns.size * columns.channels;
  FoldJob pass = job;
  pass.in = between;
  struct Folded {
    int offset;  // Of the input row.
    int place;   // In `between`.
  };
  const int first = static_cast<int>(round_up(row_inputs, granule));
  Folded kept[] = {{-1, first}, {-1, first + static_cast<int>(round_up(size, granule))}};
  for (int r = 0; r < job.rows->size; ++r) {
    const TapLine row = job.rows->lines[r];
    const std::span<const Tap> down = job.rows->taps_of(row);
    if (!down.empty() && down[0].offset == kept[1].offset) std::swap(kept[0], kept[1]);
    Tap taps[2];
    for (int k = 0; k < row.count; ++k) {
      taps[k] = {kept[k].place, down[k].value};
      if (std::exchange(kept[k].offset, down[k].offset) == down[k].offset) continue;
      const Tap copy{down[k].offset, 1};
      fold_down<Fold::sum>(job, {&copy, 1}, row_inputs, between);
      fold_across<Fold::sum, Count, Mean::none>(columns, row, between, between + kept[k].place,
                                                *job.lookahead);
    }
    sum_long_row(pass, std::span(taps, row.count), size, job.out + r * out_pitch, out_pitch);
  }
}

void sum_pixels_first(const FoldJob& job, const PixelTable& columns, int row_inputs,
                      std::int64_t out_pitch, float* between) {
  with_count<LaneTable::most_early_taps>(columns.count, [&](auto taps) TREADLE_LAMBDA {
    sum_pixels_first_by<decltype(taps)::value>(job, columns, row_inputs, out_pitch, between);
  });
}

void fold_pixels(Fold fold, const FoldJob& job, const PixelTable& columns, int row_inputs,
                 std::int64_t out_pitch, float* between) {
  with_count<PixelTable::most_taps>(columns.count, [&](auto taps) TREADLE_LAMBDA {
    constexpr int count = decltype(taps)::value;
    const auto rows = fold == Fold::max ? &fold_pixel_rows<Fold::max, count, Mean::none>
                      : !job.divides    ? &fold_pixel_rows<Fold::sum, count, Mean::none>
                      : job.has_small_denominators
                          ? &fold_pixel_rows<Fold::sum, count, Mean::by_product>
                          : &fold_pixel_rows<Fold::sum, count, Mean::by_division>;
    rows(job, columns, row_inputs, out_pitch, between);
  });
}

/// The largest so far, and its tap's number. The first of equal values stays, as does a NaN.
struct Largest {
  Real value;
  Real number;

  TREADLE_MATH void take(Real x, Real tap) {
    const Real::Mask stays = (x <= value) | is_nan(value);
    value = select(stays, value, x);
    number = select(stays, number, tap);
  }
};

TREADLE_MATH Real lane_numbers() { return hn::Iota(FloatTag(), 0); }

TREADLE_MATH Real::Mask is_within(Real position, int size) {
  return (position >= 0.0F) & (position < static_cast<float>(size));
}

template <int Taps>
HWY_NOINLINE void largest_of_pairs(const FoldJob& shared, PairedColumns columns) {
  const FoldJob job = shared;
  const FloatTag tag;
  // Where windows overlap, a row's last tap is the next one's first, and is folded only once.
  Largest kept[TapTable::most_lines / lanes];
  Tap last{-1, 0};
  for (const TapLine row : job.rows->used()) {
    job.lookahead->step();
    const std::span<const Tap> down = job.rows->taps_of(row);
    const bool reuses = down[0].offset == last.offset;
    const Real renumbering = down[0].value - last.value;
    last = down.back();
    const auto fold = [&](auto at_edge, int place, int start, Largest& latest) TREADLE_LAMBDA {
      const Real position = multiply_add(lane_numbers(), 2.0F, static_cast<float>(start));
      const auto column = [&](Real x, float k) TREADLE_LAMBDA {
        return at_edge ? select(is_within(position + k, columns.inputs), x, Real(-infinity)) : x;
      };
      // Padding never wins, but a window of -inf must name its first tap that is no padding.
      const Real first = at_edge ? at_least(-position, Real(0.0F)) : Real(0.0F);
      const auto across = [&](Tap tap) TREADLE_LAMBDA {
        const float* in = job.in + tap.offset + start;
        const auto low = hn::LoadU(tag, in);
        const auto high = hn::LoadU(tag, in + lanes);
        Largest best{column(hn::ConcatEven(tag, high, low), 0), first};
        best.take(column(hn::ConcatOdd(tag, high, low), 1), 1.0F);
        if constexpr (Taps == 3) {
          const Real x = hn::ConcatOdd(tag, hn::LoadU(tag, in + lanes + 1), hn::LoadU(tag, in + 1));
          best.take(column(x, 2), 2.0F);
        }
        return Largest{best.value, best.number + tap.value};
      };
      Largest next = reuses ? Largest{latest.value, latest.number + renumbering} : across(down[0]);
      Largest best = next;
      for (const Tap tap : down.subspan(1)) {
        next = across(tap);
        best.take(next.value, next.number);
      }
      latest = next;
      best.value.store(job.out + row.place + place);
      best.number.store(job.out_indices + row.place + place);
    };
    for (int next = 0; next < columns.outputs; next += lanes) {
      const int place = std::min(next, columns.outputs - lanes);  // The last vector overlaps.
      const int start = columns.start + 2 * place;
      start<0 || start + 2 * lanes + Taps - 2> columns.inputs
          ? fold(std::true_type{}, place, start, kept[next / lanes])
          : fold(std::false_type{}, place, start, kept[next / lanes]);
    }
  }
}

/// Two vectors of every row. Every other output is the middle of one window, as the first is with
/// `IsOdd`. Those between start a window, and may end the one before.
template <bool IsOdd, bool AtEdge>
HWY_NOINLINE void select_strip(const FoldJob& shared, PairedColumns columns, int place,
                               int before) {
  const FoldJob job = shared;
  const float* in = job.in + before;
  const float* saved = static_cast<const float*>(job.in_indices) + before;
  const float third = columns.taps == 3 ? 2 : not_a_number;
  const Real position = lane_numbers() + static_cast<float>(before);
  const Real::Mask exists[] = {is_within(position, columns.inputs),
                               is_within(position + 1.0F, columns.inputs)};
  const Tap* taps = job.rows->taps;
  for (const TapLine& row : job.rows->used()) {
    Real middles = job.initial;
    Real ends = job.initial;
    for (const Tap& tap : std::span(taps + row.first, row.count)) {
      const auto term = [&](int window, float k) TREADLE_LAMBDA {
        const auto chosen = Real::load(saved + tap.offset + window) - tap.value == k;
        return Real(hn::IfThenElseZero((AtEdge ? chosen & exists[window] : chosen).m,
                                       Real::load(in + tap.offset + window).v));
      };
      middles = middles + term(IsOdd ? 0 : 1, 1);
      ends = ends + (term(0, third) + term(1, 0));
    }
    hn::StoreInterleaved2((IsOdd ? middles : ends).v, (IsOdd ? ends : middles).v, FloatTag(),
                          job.out + row.place + place);
  }
}

void select_pairs(const FoldJob& job, PairedColumns columns) {
  for (int next = 0; next < columns.outputs; next += 2 * lanes) {
    const int place = std::min(next, columns.outputs - 2 * lanes);
    const int before = (columns.start + place + 1) / 2 - 1;  // The first window that may end here.
    constexpr decltype(&select_strip<false, false>) strips[2][2] = {
        {select_strip<false, false>, select_strip<false, true>},
        {select_strip<true, false>, select_strip<true, true>}};
    const bool at_edge = before < 0 || before + lanes >= columns.inputs;
    job.lookahead->step();
    strips[(columns.start + place) % 2][at_edge ? 1 : 0](job, columns, place, before);
  }
}

void fold_pairs(Fold fold, const FoldJob& job, PairedColumns columns) {
  const bool selects = fold == Fold::select;
  job.lookahead->spread_over(selects ? (columns.outputs - 1) / (2 * lanes) + 1 : job.rows->size);
  if (selects) return select_pairs(job, columns);
  columns.taps == 3 ? largest_of_pairs<3>(job, columns) : largest_of_pairs<2>(job, columns);
}

/// `denominators` may be null.
template <Fold F, int Count>
HWY_NOINLINE void fold_shifted(const FoldJob& shared, const ShiftTable& table, std::int64_t plane,
                               int count, const float* denominators) {
  constexpr int step = 16 * lanes;  // Elements for each step of the lookahead.
  const FoldJob job = shared;
  const float* in[Count];
  for (int k = 0; k < Count; ++k) in[k] = job.in + table.offsets[k];
  const std::int64_t advance = lanes % plane;
  std::int64_t phase = 0;
  const auto next = [&](std::int64_t at) TREADLE_LAMBDA {
    Real value = job.initial;
    HWY_UNROLL(5)
    for (int k = 0; k < Count; ++k) {
      const auto present = from_bits(hn::LoadU(IntTag(), table.present[k] + phase)).v;
      const auto x = Real::load(in[k] + at).v;
      value = F == Fold::sum ? value + Real(hn::And(present, x))
                             : Real(folded<F>(value.v, hn::IfVecThenElse(present, x, value.v), 1));
    }
    if (F == Fold::sum && denominators != nullptr) value = value / Real::load(denominators + phase);
    phase += advance;
    if (phase >= plane) phase -= plane;
    return value;
  };
  std::int64_t at = 0;
  for (; at + step <= count; at += step) {
    job.lookahead->step();
    HWY_UNROLL(4)
    for (std::int64_t i = at; i < at + step; i += lanes) next(i).store(job.out + i);
  }
  for (; at + lanes <= count; at += lanes) next(at).store(job.out + at);
  if (at < count) store_results(next(at), job.out + at, count - at);
}

void fold_planes(Fold fold, const FoldJob& job, const SmallPlanes& planes, int count,
                 float* between) {
  job.lookahead->spread_over(std::max(count / (16 * lanes), 1) * 2);
  for (int axis = 0; axis < 2; ++axis) {
    FoldJob pass = job;
    axis == 0 ? pass.out = between : pass.in = between;
    with_count<ShiftTable::most_taps>(planes.axes[axis].count, [&](auto taps) TREADLE_LAMBDA {
      constexpr int n = decltype(taps)::value;
      (fold == Fold::max ? fold_shifted<Fold::max, n>
                         : fold_shifted<Fold::sum, n>)(pass, planes.axes[axis], planes.size, count,
                                                       axis == 0 ? nullptr : planes.denominators);
    });
  }
}

}  // namespace

NarrowWindowKernels make_narrow_window_kernels() {
  return {fold_pixels, sum_pixels_first, fold_pairs, fold_planes};
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

NarrowWindowKernels narrow_window_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_narrow_window_kernels)();
}

}  // namespace treadle::detail::cpu
#endif
