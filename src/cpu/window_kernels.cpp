#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/window_kernels.cpp"
#include "cpu/window_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/activations-inl.hpp"
#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

using window::Fold;
using window::Tap;

constexpr int lanes = Real::lanes;

/// What a vector of outputs holds so far. Indexed folds take their taps last to first, so that the
/// first of equal values wins, even if they are all -inf.
template <Fold F>
struct Folding {
  /// A comparison's result is itself a NaN, so one instruction keeps track of a maximum's NaNs.
  static constexpr bool flags_nans = F == Fold::max && HWY_TARGET == HWY_AVX2;

  Real value;
  Real index;  ///< Or with `flags_nans`, all bits once there is one.

  /// `tap` is a weight or a number, and `saved` holds the saved indices of `x` in the same form.
  TREADLE_MATH void take(Real x, Real tap, Real saved) {
    if constexpr (F == Fold::sum) {
      value = multiply_add(x, tap, value);
    } else if constexpr (F == Fold::squares) {
      value = multiply_add(x, x, value);
    } else if constexpr (flags_nans) {
      value = at_least(x, value);
      index = hn::VecFromMask(FloatTag(), hn::IsEitherNaN(index.v, x.v));
    } else if constexpr (F == Fold::max) {
      value = select(is_nan(x), x, at_least(value, x));
    } else if constexpr (F == Fold::select) {
      const auto chosen = hn::RebindMask(FloatTag(), hn::Eq(bits_of(saved), bits_of(tap)));
      value = value + Real(hn::IfThenElseZero(chosen, x.v));
    } else {
      take_if((x >= value) | is_nan(x), x, tap);
    }
  }

  /// The same, where lanes with a negative `tap` have none.
  TREADLE_MATH void take_present(Real x, Real tap, Real saved) {
    const auto present = tap >= 0.0F;
    if constexpr (F == Fold::select) {
      take(x, tap, saved);
    } else if constexpr (F == Fold::max_and_index) {
      take_if(((x >= value) | is_nan(x)) & present, x, tap);
    } else if constexpr (F == Fold::max) {
      take(select(present, x, Real(-infinity)), tap, saved);
    } else {
      take(hn::IfThenElseZero(present.m, x.v), tap, saved);
    }
  }

  TREADLE_MATH Real result() const { return flags_nans ? Real(hn::Or(value.v, index.v)) : value; }

 private:
  TREADLE_MATH void take_if(Real::Mask wins, Real x, Real tap) {
    value = select(wins, x, value);
    index = select(wins, tap, index);
  }
};

/// Stores neighbouring vectors.
template <Fold F, int N>
TREADLE_MATH void store_all(Folding<F> (&all)[N], const FoldJob& job, std::int64_t place,
                            Real denominator) {
  if (F == Fold::sum && job.divides) {
    unrolled<N>([&](int u) TREADLE_LAMBDA { all[u].value = all[u].value / denominator; });
  }
  const auto store = [&](bool streams) TREADLE_LAMBDA {
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      put(all[u].result().v, job.out + place + u * lanes, streams);
    });
  };
  if (job.streams) {
    store(true);
  } else {
    if constexpr (N > 1) prefetch(job.coming + place, N * lanes);
    store(false);
  }
  if constexpr (F == Fold::max_and_index) {
    unrolled<N>([&](int u)
                    TREADLE_LAMBDA { all[u].index.store(job.out_indices + place + u * lanes); });
  }
}

/// Lists of up to so many taps are kept in registers, by loops of their own.
constexpr int few_taps = 5;

/// The saved indices at an offset; anything, for a fold that has none.
template <Fold F, class Index>
TREADLE_MATH const Index* saved_at(const FoldJob& job, std::int64_t offset) {
  return static_cast<const Index*>(F == Fold::select ? job.in_indices : job.in) + offset;
}

/// Bytes are compared as integers, which saves converting them.
template <class Index>
TREADLE_MATH Real load_saved(const Index* from) {
  if constexpr (std::is_same_v<Index, float>) {
    return Real::load(from);
  } else {
    return from_bits(hn::PromoteTo(IntTag(), hn::LoadU(StorageTag<Index>(), from)));
  }
}

template <class Index>
TREADLE_MATH Real value_of(Tap tap) {
  return std::is_same_v<Index, float> ? Real(tap.value)
                                      : from_bits(ints(static_cast<int>(tap.value)));
}

/// Folds `size` contiguous elements at each of a few taps, which `next()` gives last to first.
template <Fold F, int Count, class Index = float, class Next>
TREADLE_MATH void fold_few(const FoldJob& job, int size, std::int64_t place, float denominator,
                           Repeats repeats, Next next) {
  const float* in[Count];
  const Index* saved[Count];
  Real taps[Count];
  unrolled<Count>([&](int k) TREADLE_LAMBDA {
    const Tap tap = next();
    in[k] = job.in + tap.offset;
    saved[k] = saved_at<F, Index>(job, tap.offset);
    taps[k] = value_of<Index>(tap);
  });
  for (std::int64_t i = 0, start = 0; i < repeats.count;
       ++i, start += repeats.in_step, place += repeats.out_step) {
    for_each_group<Count <= 3 && F != Fold::max_and_index ? 4 : 2>(
        size, [&](auto vectors, std::int64_t first) TREADLE_LAMBDA {
          constexpr int N = decltype(vectors)::value;
          Folding<F> all[N];
          unrolled<N>([&](int u) TREADLE_LAMBDA {
            const std::int64_t at = start + first + u * lanes;
            all[u] = {job.initial, 0.0F};
            unrolled<Count>([&](int k) TREADLE_LAMBDA {
              all[u].take(Real::load(in[k] + at), taps[k], load_saved(saved[k] + at));
            });
          });
          store_all(all, job, place + first, denominator);
        });
  }
}

template <Fold F>
TREADLE_MATH Tap combined(Tap outer, Tap inner) {
  return {outer.offset + inner.offset,
          window::is_indexed(F) ? outer.value + inner.value : outer.value * inner.value};
}

/// N vectors of an output with any number of taps. With `ByRow`, each row has a sum of its own,
/// which keeps those of large windows accurate.
template <Fold F, int N, bool ByRow, class Index = float>
TREADLE_MATH void fold_many(const FoldJob& job, std::span<const Tap> down,
                            std::span<const Tap> across, std::int64_t at, std::int64_t place,
                            float denominator) {
  Folding<F> all[N];
  Real totals[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    all[u] = {job.initial, 0.0F};
    totals[u] = job.initial;
  });
  for (auto outer = down.rbegin(); outer != down.rend(); ++outer) {
    for (auto inner = across.rbegin(); inner != across.rend(); ++inner) {
      const Tap tap = combined<F>(*outer, *inner);
      const float* in = job.in + tap.offset + at;
      const Index* saved = saved_at<F, Index>(job, tap.offset + at);
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        all[u].take(Real::load(in + u * lanes), value_of<Index>(tap),
                    load_saved(saved + u * lanes));
      });
    }
    if constexpr (ByRow) {
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        totals[u] = totals[u] + all[u].value;
        all[u].value = job.initial;
      });
    }
  }
  if constexpr (ByRow) unrolled<N>([&](int u) TREADLE_LAMBDA { all[u].value = totals[u]; });
  store_all(all, job, place, denominator);
}

/// N vectors of a maximum whose rows have three taps. Their sum shows whether any may be a NaN, on
/// other units than those that compare; it then stores nothing, and returns false.
template <int N>
TREADLE_MATH bool max_of_threes(const FoldJob& job, std::span<const Tap> down,
                                const float* const (&across)[3], std::int64_t at,
                                std::int64_t place) {
  Folding<Fold::max> all[N];
  Real sums[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    all[u] = {job.initial, 0.0F};
    sums[u] = 0.0F;
  });
  constexpr std::int64_t lead = prefetch_distance / 2 / sizeof(float);
  for (const Tap& row : down) {
    // Two columns, since the usual stride is 2.
    prefetch(across[1] + row.offset + at + lead, N * lanes);
    prefetch(across[2] + row.offset + at + lead, N * lanes);
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      Real x[3];
      unrolled<3>([&](int k) TREADLE_LAMBDA {
        x[k] = in_register(Real::load(across[k] + row.offset + at + u * lanes).v);
      });
      all[u].value = at_least(all[u].value, at_least(at_least(x[0], x[1]), x[2]));
      sums[u] = sums[u] + ((x[0] + x[1]) + x[2]);
    });
  }
  unrolled<N - 1>([&](int u) TREADLE_LAMBDA { sums[0] = sums[0] + sums[u + 1]; });
  if (!hn::AllFalse(FloatTag(), is_nan(sums[0]).m)) return false;
  store_all(all, job, place, 1.0F);
  return true;
}

template <Fold F, class Index = float>
HWY_NOINLINE void fold_any(const FoldJob& shared, std::span<const Tap> down,
                           std::span<const Tap> across, int size, std::int64_t place,
                           float denominator, Repeats repeats) {
  const FoldJob job = shared;
  const bool by_threes = Folding<F>::flags_nans && across.size() == 3;
  const float* columns[3] = {};
  for (int k = 0; by_threes && k < 3; ++k) columns[k] = job.in + across[k].offset;
  const auto fold = [&](auto most, auto by_row) TREADLE_LAMBDA {
    for (std::int64_t i = 0, start = 0; i < repeats.count;
         ++i, start += repeats.in_step, place += repeats.out_step) {
      for_each_group<decltype(most)::value>(
          size, [&](auto vectors, std::int64_t at) TREADLE_LAMBDA {
            constexpr int N = decltype(vectors)::value;
            if (by_threes && max_of_threes<N>(job, down, columns, start + at, place + at)) return;
            fold_many<F, N, decltype(by_row)::value, Index>(job, down, across, start + at,
                                                            place + at, denominator);
          });
    }
  };
  if constexpr (F == Fold::sum || F == Fold::squares) {
    if (down.size() * across.size() > window::longest_sum)
      return fold(Constant<4>{}, std::true_type{});
  }
  // As many as the registers hold.
  constexpr int most = F == Fold::max_and_index || Folding<F>::flags_nans ? 4 : 8;
  fold(Constant<most>{}, std::false_type{});
}

/// Folds `size` contiguous elements at each of a row's taps.
template <Fold F>
TREADLE_MATH void fold_row(const FoldJob& job, std::span<const Tap> down, int size, int place,
                           Repeats repeats = {}) {
  int i = static_cast<int>(down.size());
  if (i == 0 || i > few_taps) {
    const Tap itself{0, 1};
    return fold_any<F>(FoldJob(job), down, {&itself, 1}, size, place, 1, repeats);
  }
  const auto next = [&]() TREADLE_LAMBDA { return down[--i]; };
  with_count<few_taps>(i, [&](auto taps) TREADLE_LAMBDA {
    fold_few<F, decltype(taps)::value>(job, size, place, 1, repeats, next);
  });
}

constexpr int most_sliding_taps = 16;

/// Windows that move on by one tap share all of their columns but one. Three are too few to gain.
bool slides(std::span<const Tap> down, std::span<const Tap> across, Repeats repeats) {
  return down.size() > 1 && across.size() > 3 && across.size() <= most_sliding_taps &&
         repeats.count > 3 && across[1].offset - across[0].offset == repeats.in_step;
}

HWY_NOINLINE void max_of_taps(const FoldJob& shared, std::span<const Tap> taps, int size, int place,
                              Repeats repeats) {
  const FoldJob job = shared;
  fold_row<Fold::max>(job, taps, size, place, repeats);
}

/// The maxima of windows that `slides`: first of each column, into a buffer, and then across that.
HWY_NOINLINE void slide_max(const FoldJob& job, std::span<const Tap> down,
                            std::span<const Tap> across, int channels, int place, Repeats repeats) {
  constexpr int part = 64;
  constexpr int most_outputs = 32;
  alignas(cache_line) float buffer[(most_outputs + most_sliding_taps) * part];
  const int width = static_cast<int>(across.size());
  Tap taps[most_sliding_taps];
  for (int k = 0; k < width; ++k) taps[k] = {k * part, 1};
  FoldJob vertical = job;
  vertical.coming = vertical.out = buffer;
  vertical.streams = false;
  FoldJob horizontal = job;
  horizontal.in = buffer;
  for (int done = 0; done < repeats.count; done += most_outputs) {
    const int outputs = std::min(most_outputs, repeats.count - done);
    for (int next = 0; next < channels; next += part) {
      // A last part of less than a vector overlaps the one before.
      const int first = std::min(next, channels - lanes);
      const int size = std::min(part, channels - first);
      vertical.in = job.in + across[0].offset + std::int64_t{done} * repeats.in_step + first;
      max_of_taps(vertical, down, size, 0, Repeats{outputs + width - 1, repeats.in_step, part});
      max_of_taps(horizontal, {taps, across.size()}, size, place + done * repeats.out_step + first,
                  Repeats{outputs, part, repeats.out_step});
    }
  }
}

// Jobs are copied, since the compiler must assume that a vector's store changes them.
template <Fold F, class Index = float>
HWY_NOINLINE void fold_channels(const FoldJob& shared, const TapTable& columns, int channels) {
  const FoldJob job = shared;
  for (const TapLine row : job.rows->used()) {
    const std::span<const Tap> down = job.rows->taps_of(row);
    for (int w = 0; w < columns.size; ++w) {
      const TapLine column = columns.lines[w];
      const Repeats repeats = columns.repeats[w];
      job.lookahead->step();
      const std::span<const Tap> across = columns.taps_of(column);
      const int place = row.place + column.place;
      const float denominator = row.denominator * column.denominator;
      const int count = row.count * column.count;
      if (F == Fold::max && channels >= lanes && slides(down, across, repeats)) {
        slide_max(shared, down, across, channels, place, repeats);
        continue;
      }
      if (count == 0 || count > few_taps) {
        fold_any<F, Index>(shared, down, across, channels, place, denominator, repeats);
        continue;
      }
      int i = row.count - 1;
      int j = column.count;
      const auto next = [&]() TREADLE_LAMBDA {
        if (j == 0) {
          j = column.count;
          --i;
        }
        return combined<F>(down[i], across[--j]);
      };
      with_count<few_taps>(count, [&](auto taps) TREADLE_LAMBDA {
        fold_few<F, decltype(taps)::value, Index>(job, channels, place, denominator, repeats, next);
      });
    }
  }
}

template <Fold F>
HWY_NOINLINE void fold_rows(const FoldJob& shared, int size, Repeats planes) {
  FoldJob job = shared;
  job.divides = job.streams = false;
  const TapTable& rows = *job.rows;
  // Small planes take each group of rows together. A group that is shorter than a vector spills
  // into the next, so the last goes first, and the one before it must not be short.
  const int height = rows.size / planes.count;
  int last = 0;
  int before = 0;
  for (; last + rows.alike[last] < height; last += rows.alike[last]) before = rows.alike[last];
  const bool together = height * size <= 32 * lanes && before * size >= lanes;
  const int end = together ? last : rows.size;
  for (int r = together ? -1 : 0; r < end; r += r < 0 ? 1 : rows.alike[r]) {
    const int first = r < 0 ? last : r;
    fold_row<F>(job, rows.taps_of(rows.lines[first]), rows.alike[first] * size, first * size,
                together ? planes : Repeats{});
  }
}

using Spread = LaneTable::Spread;

/// Reads the lanes' inputs of one tap.
template <Spread S>
struct LaneReader {
  Ints order;

  TREADLE_MATH Real operator()(const float* base) const {
    const FloatTag tag;
    if constexpr (S == Spread::in_order) {
      return Real::load(base);
    } else if constexpr (S == Spread::one_vector) {
      return hn::TableLookupLanes(hn::LoadU(tag, base), hn::IndicesFromVec(tag, order));
    } else if constexpr (S == Spread::every_other) {
      return hn::ConcatEven(tag, hn::LoadU(tag, base + lanes), hn::LoadU(tag, base));
    } else if constexpr (S == Spread::two_vectors) {
      return hn::TwoTablesLookupLanes(tag, hn::LoadU(tag, base), hn::LoadU(tag, base + lanes),
                                      hn::IndicesFromVec(tag, order));
    } else {
      return hn::GatherIndex(tag, base, order);
    }
  }
};

template <class Visit>
TREADLE_MATH void with_spread(Spread spread, const Visit& visit) {
  switch (spread) {
    case Spread::in_order: return visit(Constant<Spread::in_order>{});
    case Spread::one_vector: return visit(Constant<Spread::one_vector>{});
    case Spread::two_vectors: return visit(Constant<Spread::two_vectors>{});
    case Spread::every_other: return visit(Constant<Spread::every_other>{});
    default: return visit(Constant<Spread::far>{});
  }
}

/// One vector of every row, with its few taps in registers.
template <Fold F, Spread S, int Count>
HWY_NOINLINE void fold_strip(const FoldJob& shared, const LaneTable& columns, int v,
                             LaneRows rows) {
  const FoldJob job = shared;
  const TapLine vector = columns.vectors[v];
  LaneReader<S> readers[Count];
  Real taps[Count];
  const float* in[Count];
  unrolled<Count>([&](int k) TREADLE_LAMBDA {
    const int j = vector.first + Count - 1 - k;
    readers[k].order = hn::Load(IntTag(), columns.offsets + j * lanes);
    taps[k] = Real::load(columns.values + j * lanes);
    in[k] = job.in + columns.bases[j];
  });
  const Real denominator = Real::load(columns.denominators + v * lanes);
  const Real reciprocal = quick_reciprocal(denominator);
  const TapLine* lines = job.rows->lines;
  const auto fold = [&](auto is_full) TREADLE_LAMBDA {
    float* out = job.out + vector.place;
    HWY_UNROLL(2)
    for (std::int64_t r = 0, at = 0; r < rows.count;
         ++r, at += rows.in_pitch, out += rows.out_pitch) {
      Folding<F> all{job.initial, 0.0F};
      unrolled<Count>([&](int k) TREADLE_LAMBDA {
        const Real x = readers[k](in[k] + at);
        is_full ? all.take(x, taps[k], taps[k]) : all.take_present(x, taps[k], taps[k]);
      });
      if (F == Fold::sum && job.divides) {
        all.value = job.has_small_denominators ? all.value * reciprocal * lines[r].reciprocal
                                               : all.value / (denominator * lines[r].denominator);
      }
      all.result().store(out);
    }
  };
  // A lane that lacks any tap lacks the last.
  hn::AllTrue(FloatTag(), (taps[0] >= 0.0F).m) ? fold(std::true_type{}) : fold(std::false_type{});
}

/// One vector of N rows from row r on, which share the work of reading the table. If the fold is
/// indexed, they have as many taps.
template <Fold F, Spread S, int N>
TREADLE_MATH void fold_lane_rows(const FoldJob& job, const LaneTable& columns, int v,
                                 LaneRows extent, int r) {
  constexpr bool indexed = window::is_indexed(F);
  const TapLine* rows = job.rows->lines + r;
  const TapLine vector = columns.vectors[v];
  Folding<F> all[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA { all[u] = {job.initial, 0.0F}; });
  for (int i = indexed ? rows[0].count - 1 : 0; i >= 0; --i) {
    std::int64_t offsets[N];
    Real numbers[N];
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      const Tap outer =
          indexed ? job.rows->taps[rows[u].first + i] : Tap{(r + u) * extent.in_pitch, 0};
      offsets[u] = outer.offset;
      numbers[u] = outer.value;
    });
    for (std::int64_t j = vector.first + vector.count - 1; j >= vector.first; --j) {
      const Real tap = Real::load(columns.values + j * lanes);
      const LaneReader<S> read{hn::Load(IntTag(), columns.offsets + j * lanes)};
      const float* in = job.in + columns.bases[j];
      const float* saved = saved_at<F, float>(job, columns.bases[j]);
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        all[u].take_present(read(in + offsets[u]), indexed ? tap + numbers[u] : tap,
                            F == Fold::select ? read(saved + offsets[u]) : tap);
      });
    }
  }
  const Real denominator = Real::load(columns.denominators + v * lanes);
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    const int place = indexed ? rows[u].place : (r + u) * extent.out_pitch;
    Folding<F> one[] = {all[u]};
    store_all(one, job, place + vector.place,
              denominator * (job.divides ? rows[u].denominator : 1));
  });
}

/// One vector of every row, with any number of taps.
template <Fold F, Spread S>
HWY_NOINLINE void fold_any_strip(const FoldJob& shared, const LaneTable& columns, int v,
                                 LaneRows rows) {
  const FoldJob job = shared;
  for (int r = 0; r < rows.count;) {
    if ((window::is_indexed(F) ? job.rows->alike[r] : rows.count - r) >= 4) {
      fold_lane_rows<F, S, 4>(job, columns, v, rows, r);
      r += 4;
    } else {
      fold_lane_rows<F, S, 1>(job, columns, v, rows, r++);
    }
  }
}

template <Fold F>
HWY_NOINLINE void fold_lanes(const FoldJob& job, const LaneTable& columns, LaneRows rows) {
  constexpr int few = 4;  // Each takes up to three registers.
  for (int v = 0; v < columns.size; ++v) {
    job.lookahead->step();
    const int count = columns.vectors[v].count;
    with_spread(columns.spreads[v], [&](auto spread) TREADLE_LAMBDA {
      constexpr Spread S = decltype(spread)::value;
      if constexpr ((F == Fold::sum || F == Fold::max) && S != Spread::far) {
        if (count > 0 && count <= few) {
          return with_count<few>(count, [&](auto taps) TREADLE_LAMBDA {
            fold_strip<F, S, decltype(taps)::value>(job, columns, v, rows);
          });
        }
      }
      fold_any_strip<F, S>(job, columns, v, rows);
    });
  }
}

/// It goes row by row, so that the memory's work on one overlaps the arithmetic of the next.
template <Spread S, int Count>
HWY_NOINLINE void fold_lanes_first(const FoldJob& shared, const LaneTable& columns, LaneRows extent,
                                   float* between) {
  FoldJob job = shared;
  const float* in = std::exchange(job.in, between);
  job.divides = job.streams = false;
  const std::int64_t vectors = columns.size;
  float* next = between;
  for (const TapLine& row : job.rows->used()) {
    const std::span<const Tap> down = job.rows->taps_of(row);
    for (; !down.empty() && next <= between + down.back().offset;
         next += extent.out_pitch, in += extent.in_pitch) {
      for (std::int64_t v = 0; v < vectors; ++v) {
        Folding<Fold::sum> all{job.initial, 0.0F};
        unrolled<Count>([&](int k) TREADLE_LAMBDA {
          const std::int64_t j = v * Count + k;
          const LaneReader<S> read{hn::Load(IntTag(), columns.offsets + j * lanes)};
          const Real x = read(in + columns.bases[j]);
          const Real weight = Real::load(columns.values + j * lanes);
          all.value =
              hn::IfNegativeThenElse(weight.v, all.value.v, multiply_add(x, weight, all.value).v);
        });
        all.value.store(next + columns.vectors[v].place);
      }
      job.lookahead->step();
    }
    fold_row<Fold::sum>(job, down, extent.out_pitch, row.place);
  }
}

template <Fold F>
HWY_NOINLINE void fold_runs(const float* in, int runs, int length, float* out) {
  const Real identity = F == Fold::max ? -infinity : 0.0F;
  const int whole = length / lanes * lanes;
  const Real::Mask rest{hn::FirstN(FloatTag(), length - whole)};
  for (int run = 0; run < runs; ++run, in += length) {
    Folding<F> even{identity, 0.0F};
    Folding<F> odd = even;
    even.take(select(rest, Real::load(in + whole), identity), 1.0F, 0.0F);
    if (whole % (2 * lanes) != 0) odd.take(Real::load(in), 1.0F, 0.0F);
    for (int at = whole % (2 * lanes); at < whole; at += 2 * lanes) {
      even.take(Real::load(in + at), 1.0F, 0.0F);
      odd.take(Real::load(in + at + lanes), 1.0F, 0.0F);
    }
    even.take(odd.result(), 1.0F, 0.0F);
    if constexpr (F == Fold::max) {
      const bool has_nan = !hn::AllFalse(FloatTag(), is_nan(even.result()).m);
      out[run] = has_nan ? not_a_number : hn::ReduceMax(FloatTag(), even.value.v);
    } else {
      out[run] = hn::ReduceSum(FloatTag(), even.value.v);
    }
  }
}

}  // namespace

WindowKernels make_window_kernels() {
  return {
      .lanes = lanes,
      .fold_channels =
          [](Fold fold, const FoldJob& job, const TapTable& columns, int channels) {
            if (job.has_byte_indices)
              return fold_channels<Fold::select, std::uint8_t>(job, columns, channels);
            window::with_fold(
                fold, [&](auto f) { fold_channels<decltype(f)::value>(job, columns, channels); });
          },
      .fold_rows =
          [](Fold fold, const FoldJob& job, int size, Repeats planes) {
            if (fold == Fold::squares) return fold_rows<Fold::squares>(job, size, planes);
            (fold == Fold::max ? fold_rows<Fold::max> : fold_rows<Fold::sum>)(job, size, planes);
          },
      .fold_lanes =
          [](Fold fold, const FoldJob& job, const LaneTable& columns, LaneRows rows) {
            window::with_fold(fold,
                              [&](auto f) { fold_lanes<decltype(f)::value>(job, columns, rows); });
          },
      .fold_lanes_first =
          [](const FoldJob& job, const LaneTable& columns, LaneRows rows, float* between) {
            const Spread widest =
                *std::max_element(columns.spreads, columns.spreads + columns.size);
            with_spread(widest, [&](auto spread) {
              constexpr Spread S =
                  std::clamp(decltype(spread)::value, Spread::one_vector, Spread::far);
              (columns.vectors[0].count == 1
                   ? fold_lanes_first<S, 1>
                   : fold_lanes_first<S, LaneTable::most_early_taps>)(job, columns, rows, between);
            });
          },
      .fold_runs =
          [](Fold fold, const float* in, int runs, int length, float* out) {
            (fold == Fold::max ? fold_runs<Fold::max> : fold_runs<Fold::sum>)(in, runs, length,
                                                                              out);
          },
  };
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

WindowKernels window_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_window_kernels)();
}

}  // namespace treadle::detail::cpu
#endif
