// The window family's loops for few channels, where each lane of a vector has taps of its own.

#if defined(TREADLE_CPU_WINDOW_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_WINDOW_LANES_INL
#undef TREADLE_CPU_WINDOW_LANES_INL
#else
#define TREADLE_CPU_WINDOW_LANES_INL
#endif

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/window_folds-inl.hpp"
#include "math/rounding_up.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

using Spread = LaneTable::Spread;

/// Rows for each step of the lookahead.
inline constexpr int short_rows_in_step = 16;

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

/// Vectors of outputs that share their lanes' taps: one of every row, or a run along one row.
struct Strip : Repeats {
  int in_start = 0;
  int out_start = 0;
  int row = 0;
  int row_step = 1;
};

/// With its few taps in registers.
template <Fold F, Spread S, int Count>
HWY_NOINLINE void fold_strip(const FoldJob& shared, const LaneTable& columns, int v,
                             const Strip& strip) {
  const FoldJob job = shared;
  const TapLine vector = columns.vectors[v];
  LaneReader<S> readers[Count];
  Real taps[Count];
  const float* in[Count];
  unrolled<Count>([&](int k) TREADLE_LAMBDA {
    const int j = vector.first + Count - 1 - k;
    readers[k].order = hn::Load(IntTag(), columns.offsets + j * lanes);
    taps[k] = Real::load(columns.values + j * lanes);
    in[k] = job.in + strip.in_start + columns.bases[j];
  });
  const Real denominator = Real::load(columns.denominators + v * lanes);
  const Real reciprocal = quick_reciprocal(denominator);
  const auto fold = [&, strip](auto is_full) TREADLE_LAMBDA {
    const TapLine* row = job.rows->lines + strip.row;
    float* out = job.out + strip.out_start + vector.place;
    HWY_UNROLL(2)
    for (std::int64_t i = 0, at = 0; i < strip.count;
         ++i, at += strip.in_step, out += strip.out_step, row += strip.row_step) {
      Folding<F> all{job.initial, 0.0F};
      unrolled<Count>([&](int k) TREADLE_LAMBDA {
        const Real x = readers[k](in[k] + at);
        is_full ? all.take(x, taps[k], taps[k]) : all.take_present(x, taps[k], taps[k]);
      });
      if (F == Fold::sum && job.divides) {
        all.value = job.has_small_denominators ? all.value * reciprocal * row->reciprocal
                                               : all.value / (denominator * row->denominator);
      }
      all.result().store(out);
    }
  };
  // A lane that lacks any tap lacks the last.
  hn::AllTrue(FloatTag(), (taps[0] >= 0.0F).m) ? fold(std::true_type{}) : fold(std::false_type{});
}

/// N vectors of a strip from number r on, which share the work of reading the table. If the fold is
/// indexed, their rows have as many taps.
template <Fold F, Spread S, int N>
TREADLE_MATH void fold_lane_rows(const FoldJob& job, const LaneTable& columns, int v,
                                 const Strip& strip, int r) {
  constexpr bool indexed = window::is_indexed(F);
  const TapLine* rows = job.rows->lines + strip.row + r * strip.row_step;
  const TapLine vector = columns.vectors[v];
  Folding<F> all[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA { all[u] = {job.initial, 0.0F}; });
  for (int i = indexed ? rows[0].count - 1 : 0; i >= 0; --i) {
    std::int64_t offsets[N];
    Real numbers[N];
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      const Tap outer = indexed ? job.rows->taps[rows[u].first + i]
                                : Tap{strip.in_start + (r + u) * strip.in_step, 0};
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
    const int place = indexed ? rows[u].place : strip.out_start + (r + u) * strip.out_step;
    Folding<F> one[] = {all[u]};
    store_all(one, job, place + vector.place,
              denominator * (job.divides ? rows[u * strip.row_step].denominator : 1));
  });
}

/// With any number of taps.
template <Fold F, Spread S>
HWY_NOINLINE void fold_any_strip(const FoldJob& shared, const LaneTable& columns, int v,
                                 Strip strip) {
  const FoldJob job = shared;
  for (int r = 0; r < strip.count;) {
    if ((window::is_indexed(F) ? job.rows->alike[r] : strip.count - r) >= 4) {
      fold_lane_rows<F, S, 4>(job, columns, v, strip, r);
      r += 4;
    } else {
      fold_lane_rows<F, S, 1>(job, columns, v, strip, r++);
    }
  }
}

template <Fold F>
TREADLE_MATH void fold_by_taps(const FoldJob& job, const LaneTable& columns, int v,
                               const Strip& strip) {
  constexpr int few = 4;  // Each takes up to three registers.
  const int count = columns.vectors[v].count;
  with_spread(columns.spreads[v], [&](auto spread) TREADLE_LAMBDA {
    constexpr Spread S = decltype(spread)::value;
    if constexpr ((F == Fold::sum || F == Fold::max) && S != Spread::far) {
      if (count > 0 && count <= few) {
        return with_count<few>(count, [&](auto taps) TREADLE_LAMBDA {
          fold_strip<F, S, decltype(taps)::value>(job, columns, v, strip);
        });
      }
    }
    fold_any_strip<F, S>(job, columns, v, strip);
  });
}

template <Fold F>
HWY_NOINLINE void fold_lanes(const FoldJob& job, const LaneTable& columns, LaneRows rows) {
  for (int v = 0; v < columns.size;) {
    const Repeats& along = columns.repeats[v];
    // Starting a strip is dear, so strips go whichever way is longer.
    if (window::is_indexed(F) || along.count <= rows.count) {
      job.lookahead->step();
      fold_by_taps<F>(job, columns, v++, {{rows.count, rows.in_pitch, rows.out_pitch}});
      continue;
    }
    // The processor foresees these, and asking for memory only slows them.
    for (int r = 0; r < rows.count; ++r) {
      fold_by_taps<F>(job, columns, v, {along, r * rows.in_pitch, r * rows.out_pitch, r, 0});
    }
    v += along.count;
  }
}

/// Sums rows of N vectors, the last of which overlaps the one before.
template <int N>
HWY_NOINLINE void sum_short_rows(const FoldJob& shared, int size) {
  const FoldJob job = shared;
  const int last = std::max(size - lanes, 0);
  const Tap* taps = job.rows->taps;
  int left = 0;
  for (const TapLine& row : job.rows->used()) {
    if (left-- == 0) {
      job.lookahead->step();
      left = short_rows_in_step - 1;
    }
    Real sums[N];
    unrolled<N>([&](int u) TREADLE_LAMBDA { sums[u] = job.initial; });
    for (const Tap& tap : std::span(taps + row.first, row.count)) {
      const float* in = job.in + tap.offset;
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        sums[u] = multiply_add(Real::load(in + (u + 1 < N ? u * lanes : last)), tap.value, sums[u]);
      });
    }
    float* out = job.out + row.place;
    prefetch(job.coming + row.place, N * lanes);
    unrolled<N>([&](int u) TREADLE_LAMBDA { sums[u].store(out + (u + 1 < N ? u * lanes : last)); });
  }
}

/// Sums a row at each tap, last to first, and writes nothing past it.
HWY_NOINLINE inline void sum_long_row(const FoldJob& job, std::span<const Tap> down, int size,
                                      float* out, std::int64_t out_pitch) {
  constexpr int few = 4;
  const Real initial = job.initial;
  const auto write = [&](const auto& sum) TREADLE_LAMBDA {
    write_run(out, size, job.streams, sum,
              std::max<std::int64_t>(out_pitch, prefetch_distance / 4));
  };
  if (down.empty() || down.size() > few) {
    return write([&](std::int64_t i, int, auto) TREADLE_LAMBDA {
      Real sum = initial;
      for (auto tap = down.rbegin(); tap != down.rend(); ++tap)
        sum = multiply_add(Real::load(job.in + tap->offset + i), tap->value, sum);
      return sum;
    });
  }
  with_count<few>(std::ssize(down), [&](auto taps) TREADLE_LAMBDA {
    constexpr int count = decltype(taps)::value;
    const float* in[count];
    Real weights[count];
    unrolled<count>([&](int k) TREADLE_LAMBDA {
      in[k] = job.in + down[count - 1 - k].offset;
      weights[k] = down[count - 1 - k].value;
    });
    write([&](std::int64_t i, int, auto) TREADLE_LAMBDA {
      Real sum = initial;
      unrolled<count>([&](int k) TREADLE_LAMBDA {
        sum = multiply_add(Real::load(in[k] + i), weights[k], sum);
      });
      return sum;
    });
  });
}

/// All rows are folded along their lanes, with the taps in registers, and then together.
inline void fold_all_lanes_first(const FoldJob& job, const LaneTable& columns, LaneRows inputs,
                                 float* between, std::int64_t out_pitch) {
  constexpr int most = LaneTable::most_short_vectors;
  const int size = inputs.out_pitch;
  const bool are_short = out_pitch <= most * lanes;
  job.lookahead->spread_over(columns.size + job.rows->size / (are_short ? short_rows_in_step : 1));
  FoldJob pass = job;
  pass.divides = pass.streams = false;
  pass.out = between;
  fold_lanes<Fold::sum>(pass, columns, inputs);
  pass.in = between;
  pass.out = job.out;
  pass.streams = job.streams;
  if (are_short) {
    return with_count<most>(divide_up(size, lanes), [&](auto vectors) TREADLE_LAMBDA {
      sum_short_rows<decltype(vectors)::value>(pass, size);
    });
  }
  for (int r = 0; r < job.rows->size; ++r) {
    job.lookahead->step();
    sum_long_row(pass, job.rows->taps_of(job.rows->lines[r]), size, job.out + r * out_pitch,
                 out_pitch);
  }
}

/// It goes row by row, so that the memory's work on one overlaps the arithmetic of the next.
template <Spread S, int Count>
HWY_NOINLINE void fold_lanes_by_row(const FoldJob& shared, const LaneTable& columns,
                                    LaneRows extent, float* between, std::int64_t out_pitch) {
  FoldJob job = shared;
  job.lookahead->spread_over(std::max(extent.count, 1));
  const float* in = std::exchange(job.in, between);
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
    sum_long_row(job, down, extent.out_pitch, job.out, out_pitch);
    job.out += out_pitch;
  }
}

inline void fold_lanes_first(const FoldJob& job, const LaneTable& columns, LaneRows rows,
                             float* between, std::int64_t out_pitch) {
  // Only narrow vectors have enough arithmetic in a row to hide the memory's work.
  if constexpr (lanes <= 8) {
    if (out_pitch > LaneTable::most_short_vectors * lanes) {
      const Spread widest = *std::max_element(columns.spreads, columns.spreads + columns.size);
      return with_spread(widest, [&](auto spread) {
        constexpr Spread S = std::clamp(decltype(spread)::value, Spread::one_vector, Spread::far);
        const auto fold = columns.vectors[0].count == 1
                              ? fold_lanes_by_row<S, 1>
                              : fold_lanes_by_row<S, LaneTable::most_early_taps>;
        fold(job, columns, rows, between, out_pitch);
      });
    }
  }
  fold_all_lanes_first(job, columns, rows, between, out_pitch);
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
